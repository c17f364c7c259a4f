"""What `reasonray diagnose` runs: a test of how well a model finds the errors in solutions, as in MR-GSM8K.

The verifier marks each row's solution. Where it finds the true first wrong step, a judge may check its reason too.
Nothing is trained.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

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


class Shot(NamedTuple):
    """A worked example of marking."""

    question: str
    steps: list[str]
    diagnosis: Diagnosis


_RIGHT = Diagnosis(True, classes=frozenset({SOUND}))
# Correct, wrong, correct, as in the paper: the mix shifts a model's verdicts.
SHOTS = [
    Shot(
        "A shelf holds 6 rows of 14 jars. How many jars are left after 9 are sold?",
        ["The shelf holds 6 * 14 = 84 jars.", "After the sale there are 84 - 9 = 75."],
        replace(_RIGHT, checks="Step 1 holds: 6 rows of 14 make 84. Step 2 holds: 9 fewer is 75."),
    ),
    Shot(
        "A bus trip costs $7 each way. What do 8 return trips cost?",
        ["One return trip costs 7 * 2 = 16 dollars.", "Eight cost 16 * 8 = 128 dollars."],
        Diagnosis(
            correct=False,
            step=1,
            classes=frozenset({CALCULATION, FIRST_STEP}),
            reason="Twice 7 is 14, not 16.",
            checks="Step 1 rightly doubles the fare, but 7 * 2 is 14. Step 2 carries the wrong 16 on.",
        ),
    ),
    Shot(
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
        """Whether the solution is wrong, and the verifier named its first wrong step."""
        both_wrong = self.truth.correct is False and self.found.correct is False
        return both_wrong and self.truth.step is not None and self.found.step == self.truth.step


class Diagnose(Method):
    def __init__(self, shots: Literal[0, 1, 2, 3] = 0, judge: bool = False) -> None:
        self.roles = (VERIFIER, JUDGE) if judge else (VERIFIER,)
        self.eval_roles = self.roles
        self._examples: list[Message] = []
        for shot in SHOTS[:shots]:
            request = verifier.asking(shot.question, verifier.numbered(shot.steps))[-1]
            self._examples += [request, Message(role="assistant", content=str(shot.diagnosis))]

    async def round(self, r: Round) -> None:
        raise UserError("method: diagnose trains nothing; train a verifier with `env: diagnosis` and a warm_start")

    async def eval_program(self, group: Group) -> list[Episode]:
        """The verifier's marking of the row, and the judge's view of its reason if it hit the step."""
        steps = group.task.row[STEPS]
        form = partial(verifier.blanks, len(steps)) if group.job.verifier.constrained else None
        marking = await FormPlayer(group.conversation(VERIFIER), Brief(examples=self._examples), form).play()
        marked = Marked(truth(group.task), verifier.read(marking.text))
        if JUDGE not in self.roles or not marked.step_hit:
            return [marking]

        judge = group.aside(JUDGE, "reason")
        opening = verifier.judging(group.task.question, steps, marked.truth, marked.found.reason)
        await judge.ask(group.word(JUDGE, opening), verifier.judge_blank)
        return [marking, judge.episode(marking)]

    def configure(self, job: Job, guides: bool) -> Job:
        sampling = job.sampling.model_copy(update={"max_tokens": job.verifier.max_tokens})
        return job.model_copy(update={"sampling": sampling})


class FormPlayer(Player):
    """Has the model choose each part of a form that its reply lacks, before the environment sees the reply."""

    def __init__(self, conversation: Conversation, brief: Brief, form: Form | None) -> None:
        super().__init__(conversation, brief)
        self._form = form

    async def write(self, prompt: TurnPrompt, number: int) -> Turn | None:
        turn = await super().write(prompt, number)
        if turn and self._form:
            return await self.conversation.fill(self._form)
        return turn
