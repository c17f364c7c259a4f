"""Distillation: the generator tries first, a teacher answers what it cannot, and it learns the verified answers."""

from reasonray.config.schema import Job
from reasonray.core.records import GENERATOR, TEACHER, Example
from reasonray.methods.base import Method, Round
from reasonray.methods.rest import attempt
from reasonray.methods.teaching import ask_teacher, lessons, require_teacher
from reasonray.rollout import Group


class Distill(Method):
    roles = (GENERATOR, TEACHER)
    trains = (GENERATOR,)
    scores_teacher = True

    async def round(self, r: Round) -> None:
        tries = await r.explore("attempt", attempt, roles=[GENERATOR])
        answers = await ask_teacher(r, [tries])
        await r.train(GENERATOR, best_answers, tries, answers)

    def configure(self, job: Job, guides: bool) -> Job:
        require_teacher(job, "the method distill")
        return job


def best_answers(group: Group) -> list[Example]:
    """What ReST would keep, whether the generator or the teacher wrote it."""
    kept = group.select_best(group.earlier)
    own = [group.example(episode) for episode in kept if episode.role != TEACHER]
    return own + lessons(group, [episode for episode in kept if episode.role == TEACHER])
