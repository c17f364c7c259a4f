"""The teacher, for any method: it answers the tasks that the generator cannot, and the generator learns its answers.

The teacher is a frozen role, in a pool or on an endpoint. It plays a task in the same environment, under the same
grader. Its replies reach the generator as text, so their tokenizers and templates may differ, and no episode is
played a second time.
"""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace

from reasonray.config.schema import Job
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR, TEACHER, Episode, Example, Message, Outcome, Verdict
from reasonray.methods.base import Round
from reasonray.methods.retry import first_attempt, most_promising
from reasonray.models.reasoning import final_answer
from reasonray.models.tool_calls import offered
from reasonray.rollout import Brief, Group, Player
from reasonray.rollout.conversation import recited_turn
from reasonray.rollout.prompts import TurnPrompt
from reasonray.store.manifests import Stage
from reasonray.tasks.prompt import Prompt

# The counts that a round reports.
ASKED = "tasks that the teacher was asked"
REUSED = "tasks that the teacher had answered before"
SHORTENED = "teacher's replies learned without their reasoning, to fit max_tokens"
TOO_LONG = "teacher's answers left out as longer than max_tokens"


def require_teacher(job: Job, needed_by: str) -> None:
    if TEACHER not in job.roles:
        raise UserError(f"roles.teacher: {needed_by} needs a teacher; give that role a `model` or an `endpoint`")


async def ask_teacher(r: Round, stages: Sequence[Stage]) -> Stage:
    """The stage in which the teacher answers the tasks that these stages have left unsolved."""
    return await r.explore(TEACHER, teach, over=stages, roles=[TEACHER], recalls=True)


async def teach(group: Group) -> list[Episode]:
    """The teacher's tries at an unsolved task. It is asked about a task in one round only, whatever comes of that."""
    attempts = [episode for episode in group.earlier if not episode.parent_id]
    failures = [episode for episode in attempts if episode.played and episode.outcome != Outcome.ERROR]
    if not failures or _is_solved(group, group.earlier):
        return []
    failure = most_promising(failures)
    if known := _known_answers(group):
        group.count(REUSED)
        return [_repeated(group, answer, failure) for answer in known]

    group.count(ASKED)
    tries: list[Episode] = []
    while len(tries) < group.job.teacher.tries and not _is_solved(group, tries):
        tries.append(await _play(group, failure.turns[0].messages, len(tries), failure))
    return tries


async def answer_as_teacher(group: Group) -> list[Episode]:
    """The teacher's answers to an eval task."""
    opening = await group.problem()
    return await asyncio.gather(*(_play(group, opening, sample) for sample in range(group.samples)))


def lessons(group: Group, answers: Iterable[Episode]) -> list[Example]:
    """Examples of the teacher's answers, in the generator's tokens and behind the generator's own prompt."""
    examples = []
    for answer in answers:
        if lesson := _within_limit(group, answer):
            examples.append(group.example(lesson, first_attempt(group, answer).turns[0].messages))
        else:
            group.count(TOO_LONG)
    return examples


async def _play(group: Group, opening: list[Message], sample: int, parent: Episode | None = None) -> Episode:
    """`opening` is the generator's. The teacher is told the same, but for what the job sets for the teacher itself."""
    job = group.job
    examples: Sequence[Message] = ()
    if job.role(GENERATOR).examples and not job.role(TEACHER).examples:
        examples = Prompt(GENERATOR, job.role(GENERATOR)).worked_examples
    brief = Brief(opening=group.word(TEACHER, opening) if opening else None, examples=examples)
    conversation = group.conversation(TEACHER, sample, max_tokens=job.teacher.max_tokens or group.sampling.max_tokens)
    return await Player(conversation, brief).play(parent)


def _is_solved(group: Group, episodes: Sequence[Episode]) -> bool:
    """An answer that is only the best of several does not count, since the teacher's may be better."""
    if group.job.select.min_reward is not None:
        return any(group.accepts(episode) for episode in episodes)
    return any(episode.outcome.is_success for episode in episodes)


def _known_answers(group: Group) -> list[Episode]:
    """The teacher's tries, from the first round in which any was graded. Later rounds hold copies of those."""
    graded = [episode for episode in group.recalled if episode.role == TEACHER and episode.outcome != Outcome.ERROR]
    first_round = min((episode.round for episode in graded), default=None)
    return [episode for episode in graded if episode.round == first_round]


def _repeated(group: Group, answer: Episode, parent: Episode) -> Episode:
    """An earlier round's episode as one of this stage. It keeps its verdict, and costs no tokens."""
    conversation = group.conversation(TEACHER, answer.sample)
    for turn in answer.turns:
        conversation.add(turn)
    verdict = Verdict(answer.reward, answer.outcome, answer.feedback, answer.answer, answer.metrics)
    return conversation.episode(verdict, parent)


def _within_limit(group: Group, answer: Episode) -> Episode | None:
    """The answer as the generator could write it, or None. A longer one would teach it to be cut off."""
    if group.job.role(GENERATOR).endpoint:  # its tokens cannot be counted, and it is not the one to be trained
        return answer
    renderer = group.renderer(GENERATOR)
    limit = max(group.job.sampling.max_tokens, group.job.eval_sampling.max_tokens)
    tools = offered(answer.turns[0].messages)
    turns = []
    shortened = 0
    for turn in answer.turns:
        prompt = replace(TurnPrompt.of(turn), tools=tools)
        recited = recited_turn(renderer, prompt, turn.text)
        if len(recited.completion_ids) > limit:
            recited = recited_turn(renderer, prompt, final_answer(turn.text) or "")
            shortened += 1
        if len(recited.completion_ids) > limit:
            return None
        turns.append(recited)
    group.count(SHORTENED, shortened)
    return replace(answer, turns=turns)
