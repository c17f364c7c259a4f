"""A run folder, finished or not, opened for reading."""

from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from pyarrow import fs

from reasonray.config.locations import locate
from reasonray.config.schema import TaskSource
from reasonray.config.task_sources import TRAIN_KEY, by_key, env_names
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR, Policy
from reasonray.evaluation.summary import RoundSummary, Summary
from reasonray.store.files import Store
from reasonray.store.identity import read_run
from reasonray.store.manifests import Stage
from reasonray.store.progress import SUMMARY_FILE, describe_stage, read_record
from reasonray.store.tables import read_table


class RunFolder:
    def __init__(self, location: str) -> None:
        self.store = Store(locate(location, Path.cwd()))
        self.job, self.fingerprints = read_run(self.store)
        self._listed: dict[str, list[str]] = {}  # by folder
        self._described: dict[tuple[int, str], Stage] = {}  # by round and name

    @cached_property
    def summary(self) -> Summary:
        return read_record(self.store, SUMMARY_FILE, Summary) if self.store.exists(SUMMARY_FILE) else Summary()

    @property
    def training_sources(self) -> list[TaskSource]:
        return list(by_key(TRAIN_KEY, self.job.tasks.train).values())

    def model_name(self, role: str = GENERATOR) -> str:
        """Without its folders."""
        settings = self.job.role(role)
        return short(settings.endpoint.model if settings.endpoint else settings.model or self.job.model)

    @property
    def env_names(self) -> list[str]:
        """Of the environments that the run trained in, without their folders."""
        return [short(name) for name in env_names(self.job)]

    def round(self, number: int | None = None) -> RoundSummary:
        """A finished round: by default the best, and with -1 the last."""
        rounds = self.summary.rounds
        if self.job.generate:
            raise UserError(f"{self.store.uri} holds generated data, and no weights or scores; see `export --as chat`")
        if not rounds:
            raise UserError(f"{self.store.uri} has not finished a round yet")
        if number is not None and not -1 <= number < len(rounds):
            raise UserError(f"--round: {self.store.uri} has rounds 0 to {len(rounds) - 1}")
        return rounds[self.summary.best_round if number is None else number]

    def weights(self, number: int | None = None) -> dict[str, Policy]:
        """A round's trained roles, with locations that another run can use. By default, those that did best."""
        result = self.round(number)
        if number is None:
            result = self.summary.best  # which may be the model before its warm start
        return {role: self._located(policy) for role, policy in result.policies.items() if policy.trained}

    def _located(self, policy: Policy) -> Policy:
        base = self.store.location(policy.base) if policy.base else None
        adapter = self.store.location(policy.adapter) if policy.adapter else None
        return Policy(base, adapter)

    def files(self, folder: str, ending: str = ".parquet") -> list[str]:
        """The files below a folder. It is listed once, so that all queries of a running job see the same files."""
        if folder not in self._listed:
            root = self.store.path(folder)
            found = self.store.fs.get_file_info(fs.FileSelector(root, allow_not_found=True, recursive=True))
            self._listed[folder] = sorted(folder + info.path.removeprefix(root) for info in found)
        return [name for name in self._listed[folder] if name.endswith(ending) and "/." not in name]

    @cached_property
    def stages(self) -> list[Stage]:
        """The sealed stages, in the order in which they ran. Those that the summary lacks come last in their round."""
        summarised = [(result.round, stage.name) for result in self.summary.rounds for stage in result.stages]
        positions = {key: position for position, key in enumerate(summarised)}

        def when_run(stage: Stage) -> tuple[int, int]:
            return stage.round, positions.get((stage.round, stage.reported_name), len(summarised))

        sealed = [read_record(self.store, name, Stage) for name in self.files("stages", ".json")]
        return sorted(sealed, key=when_run)

    def stage_of(self, file: str) -> Stage:
        """The stage that an episode file belongs to, sealed or not."""
        _, round_folder, name, _ = file.split("/")  # episodes/round-001/attempt/000000.parquet
        key = (int(round_folder.removeprefix("round-")), name)
        if key not in self._described:
            self._described[key] = describe_stage(self.store, *key)
        return self._described[key]

    def check_chunks(self, files: list[str]) -> None:
        """Raise for the first of these files that is damaged."""
        for name in files:
            read_table(self.store, name)

    def check_complete(self) -> None:
        """Raise for the first chunk that a sealed stage had, and that is gone."""
        listed = {*self.files("episodes"), *self.files("examples")}
        sealed = [file for stage in self.stages for file in stage.files]
        self.check_chunks([name for name in sealed if name not in listed])  # a running job may have written it since

    def cost(self, number: int) -> dict[str, float]:
        """The tokens and seconds that the rounds up to this one took, without evaluation."""
        stages = [stage for result in self.summary.rounds[: number + 1] for stage in result.stages]
        keys = ("completion_tokens", "prompt_tokens", "seconds")
        return {key: sum(getattr(stage, key) for stage in stages if not stage.evaluates) for key in keys}


def short(name: str) -> str:
    """A model, file or plug-in without the folders of the machine or the bucket that held it."""
    if "://" in name:
        return PurePosixPath(urlsplit(name).path).name
    return Path(name).name if Path(name).is_absolute() else name


def adapter_name(location: str) -> str:
    """As `short`, but with the run's name where the adapter lies in a run folder."""
    path = urlsplit(location).path if "://" in location else location
    parts = PurePosixPath(path).parts
    in_run_folder = parts[-3:-2] == ("adapters",)  # my-run/adapters/generator/round-001
    return "/".join(parts[-4:]) if in_run_folder else parts[-1]
