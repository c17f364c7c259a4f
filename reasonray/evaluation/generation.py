"""What `generate` has made, and what that cost. It is a part of `summary.json`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, Self

from pydantic import BaseModel

from reasonray.core.records import Outcome
from reasonray.core.tally import Tally
from reasonray.store.manifests import Stage

Limit = Literal["generate.token_cap", "max_hours"]


class Tokens(BaseModel):
    prompt_tokens: int
    completion_tokens: int


class Generation(Tokens):
    tasks: int  # all that the job has
    answered: int  # of those, the ones that have had their turn
    solved: int  # and of those, the ones with an accepted answer
    examples: int  # accepted answers, which `export` writes
    outcomes: dict[Outcome, int]  # of all answers
    roles: dict[str, Tokens]  # the tokens of each
    seconds: float
    counts: dict[str, int] = {}  # what the method has counted, such as the answers that it left out
    stopped_by: Limit | None = None  # the key to raise, if one has kept tasks from being answered

    @classmethod
    def of(cls, tasks: int, answered: int, stages: Sequence[Stage]) -> Self:
        total = sum((stage.tally for stage in stages), Tally())
        # A method that also selects for a helping role does that first.
        selected = [stage for stage in stages if stage.kind == "select"]
        kept = sum((stage.tally for stage in selected if stage.role == selected[-1].role), Tally())
        roles = {
            role: Tokens(prompt_tokens=round(part.prompt_tokens), completion_tokens=round(part.completion_tokens))
            for role, part in total.roles.items()
        }
        return cls(
            tasks=tasks,
            answered=answered,
            solved=kept.solved,
            examples=kept.examples,
            outcomes=Counter(total.outcomes),
            prompt_tokens=total.prompt_tokens,
            completion_tokens=total.completion_tokens,
            roles=roles,
            counts={what: count for what, count in total.counts.items() if count},
            seconds=sum(stage.tally.seconds for stage in stages),
        )

    @property
    def tokens(self) -> int:
        """What the cap counts."""
        return self.prompt_tokens + self.completion_tokens

    def account(self) -> Iterator[str]:
        """In sentences, the same in the terminal, in `status` and in the report."""
        kept = f"kept {self.examples:,} examples from {self.solved:,} of them"
        yield f"Answered {self.answered:,} of {self.tasks:,} tasks, and {kept}."
        if self.outcomes:
            counts = [f"{self.outcomes[outcome]:,} {outcome}" for outcome in Outcome if outcome in self.outcomes]
            yield f"Answers: {', '.join(counts)}."
        if self.counts:
            yield f"Also: {'; '.join(f'{count:,} {what}' for what, count in self.counts.items())}."
        each = f", or {self.tokens / self.examples:,.0f} an example" if self.examples else ""
        yield f"Tokens: {_in_words(self)}{each}."
        if len(self.roles) > 1:
            yield f"By role: {'; '.join(f'{role} {_in_words(spent)}' for role, spent in self.roles.items())}."
        if self.stopped_by:
            yield f"Another task might pass {self.stopped_by}. Raise it, and the same command goes on."


def _in_words(spent: Tokens) -> str:
    return f"{spent.prompt_tokens:,} prompt + {spent.completion_tokens:,} new"
