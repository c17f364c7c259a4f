"""What `reasonray diagnose` runs: the verifier marks each row, and a judge checks the reasons of its step hits."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from reasonray.config.schema import Job
from reasonray.core.errors import UserError
from reasonray.core.records import VERIFIER, Episode, Form, Message, Turn
from reasonray.envs.diagnosis import STEPS, truth, verifier
from reasonray.envs.diagnosis.verifier import CALCULATION, FIRST_STEP, SOUND, Diagnosis
from reasonray.methods.base import Method, Round
from reasonray.rollout import Brief, Group, Player
from reasonray.rollout.conversation import Conversation
from reasonray.rollout.prompts import TurnPrompt

JUDGE = "judge"  # the role that checks reasons; it is never trained

_RIGHT = Diagnosis(True, classes=frozenset({SOUND}))
# Correct, wrong, correct, as in the paper: the mix shifts a model's verdicts.
SHOTS = [
    (
        "A shelf holds 6 rows of 14 jars. How many jars are left after 9 are sold?",
        ["The shelf holds 6 * 14 = 84 jars.", "After the sale there are 84 - 9 = 75."],
        replace(_RIGHT, checks="Step 1 holds: 6 rows of 14 make 84. Step 2 holds: 9 fewer is 75."),
    ),
    (
        "A bus trip costs $7 each way. What do 8 return trips cost?",
        ["One return trip costs 7 * 2 = 16 dollars.", "Eight cost 16 * 8 = 128 dollars."],
        Diagnosis(
            False,
            1,
            frozenset({CALCULATION, FIRST_STEP}),
            "Twice 7 is 14, not 16.",
            "Step 1 rightly doubles the fare, but 7 * 2 is 14. Step 2 carries the wrong 16 on.",
        ),
    ),
    (
        "A tank of X litres is emptied by 5 buckets of 12 litres and one jug of 3. What is X?",
        ["The buckets take 5 * 12 = 60 litres.", "The jug takes 3 litres.", "So X = 60 + 3 = 63."],
        replace(_RIGHT, checks="Step 1 holds. Step 2 only repeats the question, which is no error. Step 3 holds."),
    ),
]


@dataclass(frozen=True)
class Marked:
    """A verifier's marking of one solution, beside the true one."""

    truth: Diagnosis
    found: Diagnosis
    reason_correct: bool | None = None

    @property
    def step_hit(self) -> bool:
        both_wrong = self.truth.correct is False and self.found.correct is False
        return both_wrong and self.truth.step is not None and self.found.step == self.truth.step


class FormPlayer(Player):
    """Has the model choose each part of a form that its reply lacks, before the environment sees the reply."""

    def __init__(self, conversation: Conversation, brief: Brief, form: Form | None) -> None:
        super().__init__(conversation, brief)
        self._form = form

    async def write(self, prompt: TurnPrompt, number: int) -> Turn | None:
        turn = await super().write(prompt, number)
        return await self.conversation.fill(self._form) if turn and self._form else turn


class Diagnose(Method):
    def __init__(self, shots: Literal[0, 1, 2, 3] = 0, judge: bool = False) -> None:
        self.roles = self.eval_roles = (VERIFIER, JUDGE) if judge else (VERIFIER,)
        self._shots = SHOTS[:shots]

    def configure(self, job: Job, guides: bool) -> Job:
        return job.model_copy(
            update={"sampling": job.sampling.model_copy(update={"max_tokens": job.verifier.max_tokens})}
        )

    async def round(self, r: Round) -> None:
        raise UserError("method: diagnose trains nothing; train a verifier with `env: diagnosis` and a warm_start")

    async def eval_program(self, group: Group) -> list[Episode]:
        task, steps, examples = group.task, group.task.row[STEPS], []
        for question, shown, found in self._shots:
            examples += [verifier.asking(question, verifier.numbered(shown))[-1]]
            examples += [Message(role="assistant", content=str(found))]
        form = partial(verifier.blanks, len(steps)) if group.job.verifier.constrained else None
        marking = await FormPlayer(group.conversation(VERIFIER), Brief(examples=examples), form).play()
        mark = Marked(truth(task), verifier.read(marking.text))
        if JUDGE not in self.roles or not mark.step_hit:
            return [marking]
        judge = group.aside(JUDGE, "reason")
        asked = group.word(JUDGE, verifier.judging(task.question, steps, mark.truth, mark.found.reason))
        await judge.ask(asked, verifier.judge_blank)
        return [marking, judge.episode(marking)]
