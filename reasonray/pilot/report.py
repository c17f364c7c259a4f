"""A pilot's findings, as JSON and in words."""

import textwrap
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from reasonray.core.records import Outcome
from reasonray.driver.display import duration
from reasonray.driver.resources import GIB
from reasonray.pilot.checks import Check
from reasonray.pilot.forecast import Forecast
from reasonray.pilot.outlook import Outlook

LABEL_WIDTH = 12


@dataclass(frozen=True)
class Memory:
    """The bytes that one process used, and that it was expected to."""

    peak: float
    estimate: float | None


@dataclass
class Report:
    checks: list[Check]
    outlook: Outlook | None = None
    advice: list[str] = field(default_factory=list)
    memory: dict[str, Memory] = field(default_factory=dict)  # of an `engine`, and of the `trainer`
    tokens_per_second: dict[str, float] = field(default_factory=dict)  # in `sampling`, and in `training`
    forecast: Forecast | None = None
    max_hours: float | None = None
    gpus: int = 0
    log: Path | None = None  # kept after a failure

    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.checks)

    @property
    def seconds(self) -> float | None:
        """How long the job will take, given that `max_hours` may cut it short."""
        if self.forecast is None:
            return None
        return min(self.forecast.seconds, 3600 * self.max_hours) if self.max_hours else self.forecast.seconds

    def as_json(self) -> dict[str, Any]:
        """What a fault kept from being measured is null."""
        outlook = self.outlook
        sources = outlook.sources if outlook else {}
        seconds = self.seconds
        return {
            "checks": [asdict(check) for check in self.checks],
            **_figures(outlook),
            "sources": {name: _figures(own) for name, own in sources.items()},
            "samples": [asdict(sample) for sample in outlook.samples] if outlook else [],
            "advice": self.advice,
            "memory": {name: asdict(memory) for name, memory in self.memory.items()},
            "tokens_per_second": self.tokens_per_second,
            "seconds": seconds,
            "gpu_hours": seconds and seconds * self.gpus / 3600,
            "forecast": self.forecast and asdict(self.forecast),
        }

    def __str__(self) -> str:
        sections = {
            "Checks": [(check.name, f"{'ok' if check.ok else 'FAILED'}: {check.detail}") for check in self.checks],
            "Will it learn?": self._learning(),
            "What will it cost?": self._cost(),
        }
        lines = []
        for title, rows in sections.items():
            if rows:
                lines += [title, *(_row(label, text) for label, text in rows), ""]
        failed = [check.name for check in self.checks if not check.ok]
        lines.append(f"Failed: {', '.join(failed)}." if failed else "Every check passed.")
        if self.log:
            lines.append(f"The libraries' output is in {self.log}.")
        return "\n".join(lines)

    def _learning(self) -> list[tuple[str, str]]:
        outlook = self.outlook
        if not outlook:
            return []
        attempts = outlook.attempts
        rows = [("reward", f"{attempts.mean_reward:.3f}, the mean of {attempts.episodes} first attempts")]
        if outlook.has_accuracy:
            rows = [
                ("accuracy", f"{outlook.share(Outcome.CORRECT):.1%} of {attempts.episodes} first attempts"),
                ("solved", f"{attempts.solved} of {attempts.tasks} tasks, at least once"),
            ]
        if attempts.unlabelled:
            rows.append(("majority", f"in {attempts.solved} of {attempts.tasks} tasks"))
        if attempts.metrics:
            rows.append(("by part", ", ".join(f"{name} {mean:.3f}" for name, mean in attempts.mean_metrics.items())))
        rows += [
            ("cut off", f"{outlook.share(Outcome.TRUNCATED):.0%}"),
            ("unparsed", f"{outlook.share(Outcome.UNPARSED):.0%}"),
        ]
        rows += [("source", f"{name}: {_in_brief(own)}") for name, own in outlook.sources.items()]
        for sample in outlook.samples:
            rows += [("question", sample.question), (sample.outcome, sample.reply)]
        return rows + [("advice", advice) for advice in self.advice]

    def _cost(self) -> list[tuple[str, str]]:
        rows = []
        for name, memory in self.memory.items():
            qualifier = "at least " if name == "engine" else ""  # its cache takes what is left
            estimate = f"; estimated {qualifier}{memory.estimate / GIB:.1f}" if memory.estimate else ""
            rows.append((name, f"{memory.peak / GIB:.1f} GiB at its peak{estimate}"))
        rows += [(name, f"{rate:,.0f} tokens a second") for name, rate in self.tokens_per_second.items()]
        if self.forecast and self.seconds:
            total = duration(self.seconds)
            if self.gpus:
                total += f", or {self.seconds * self.gpus / 3600:.2f} GPU hours"
            if self.seconds < self.forecast.seconds:
                total += f", since max_hours cuts it short; the whole job would take {duration(self.forecast.seconds)}"
            parts = ", ".join(f"{name} {duration(seconds)}" for name, seconds in asdict(self.forecast).items())
            rows.append(("forecast", f"{total}\n{parts}"))
        return rows


def _figures(outlook: Outlook | None) -> dict[str, Any]:
    return {
        "accuracy": outlook.share(Outcome.CORRECT) if outlook and outlook.has_accuracy else None,
        "reward": outlook and outlook.attempts.mean_reward,
        "truncated": outlook and outlook.share(Outcome.TRUNCATED),
        "unparsed": outlook and outlook.share(Outcome.UNPARSED),
        "solved": outlook.solved if outlook and outlook.has_accuracy else None,
        "episodes": outlook and outlook.attempts.episodes,
    }


def _in_brief(outlook: Outlook) -> str:
    attempts = outlook.attempts
    score = f"{outlook.share(Outcome.CORRECT):.1%}" if outlook.has_accuracy else f"reward {attempts.mean_reward:.3f}"
    return f"{score} of {attempts.episodes} first attempts, {outlook.share(Outcome.TRUNCATED):.0%} cut off"


def _row(label: str, text: str) -> str:
    indent = " " * (2 + LABEL_WIDTH)
    return f"  {label:<{LABEL_WIDTH}}{textwrap.indent(text, indent).removeprefix(indent)}"
