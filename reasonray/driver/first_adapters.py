"""The adapter that a job's `adapter` names: found, checked against the model, and made ready for every node.

An adapter that a run has trained is used where it lies. Any other is converted to the plain form that the trainer
writes, and the run folder gets that copy.
"""

import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from reasonray.config.locations import HUB_NAME, in_ray_working_folder
from reasonray.config.schema import Job
from reasonray.core.errors import StorageError, UserError, first_line
from reasonray.core.records import ADAPTER_CONFIG, ADAPTER_WEIGHTS, PICKLED_ADAPTER_WEIGHTS, PROBE_FILE, Policy, digest
from reasonray.evaluation.summary import Summary
from reasonray.models.find import Weights
from reasonray.models.quantization import FOUR_BIT
from reasonray.store.files import Store, cache_folder
from reasonray.store.identity import RUN_FILE
from reasonray.store.progress import SUMMARY_FILE, read_record
from reasonray.store.weights import imported_name, trained_by_method

MAX_RANK = 512  # that vLLM serves
MERGE_IT = "merge it into its base with PEFT's merge_and_unload(), and give the result as `model`"


@dataclass(frozen=True)
class FirstAdapter:
    name: str  # in a policy: a path, a URI, or a name in the run folder
    identity: str  # what a resumed run must find unchanged: a folder's contents, or a name that holds their digest
    copy: Path | None = None  # the local folder that the run must store under `name`


def find_adapter(job: Job, role: str, base: Weights, *, remote: bool) -> FirstAdapter | None:
    """Without `remote`, a URI that this machine cannot reach is left for the cluster to check."""
    named = job.first_adapter(role)
    if not named:
        return None
    key = f"roles.{role}.adapter" if job.role(role).adapter else "adapter"
    try:
        location = _download(key, named) if HUB_NAME.fullmatch(named) else adapter_location(key, named, role)
        folder = Store(location).fetch("")
    except StorageError:
        if remote or "://" not in named:
            raise
        return FirstAdapter(named, named)
    try:
        return _prepare(location, folder, base, on_hub=bool(HUB_NAME.fullmatch(named)))
    except UserError as error:
        raise UserError(f"{key}: {named} {error}") from None


def adapter_location(key: str, location: str, role: str) -> str:
    """A folder or URI as it is, but for a run folder, where it is that of the role's best adapter."""
    store = Store(location)
    if store.exists(ADAPTER_CONFIG):
        return location
    if not store.exists(RUN_FILE):
        raise UserError(f"{key}: {location} is neither a run folder nor an adapter, since it has no {ADAPTER_CONFIG}")
    summary = read_record(store, SUMMARY_FILE, Summary) if store.exists(SUMMARY_FILE) else Summary()
    policy = summary.best.policies.get(role, Policy()) if summary.rounds else Policy()
    if policy.base:
        raise UserError(f"{key}: {location} trained all the {role}'s weights; export them, and give those as `model`")
    if not policy.adapter:
        raise UserError(
            f"{key}: no adapter of the {role} has helped in {location}; "
            f"to take one all the same, name its folder, such as adapters/{role}/round-001 there"
        )
    return store.location(policy.adapter)


def stored_rank(location: str) -> int:
    """Of an adapter in the plain form."""
    return json.loads(Store(location).read(ADAPTER_CONFIG))["r"]


def _download(key: str, name: str) -> str:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        folder = Path(hf_hub_download(name, ADAPTER_CONFIG)).parent
        commit = folder.name  # the Hub's cache names a folder by its commit
        try:
            hf_hub_download(name, ADAPTER_WEIGHTS, revision=commit)
        except EntryNotFoundError:
            hf_hub_download(name, PICKLED_ADAPTER_WEIGHTS, revision=commit)
    except Exception as error:  # the Hub client has a family of errors for each transport
        raise UserError(f"{key}: cannot read '{name}' as a Hub adapter or a folder: {first_line(error)}") from None
    return str(folder)


def _prepare(location: str, folder: Path, base: Weights, on_hub: bool) -> FirstAdapter:
    """`folder` holds the files of `location` on this machine. An error's message follows the adapter's name."""
    config = _read_json(folder / ADAPTER_CONFIG)
    recorded_base = config.get("base_model_name_or_path") or base.name
    # The Hub's cache is this node's alone, and holds whichever files someone has downloaded.
    from_a_run = not on_hub and (folder / PROBE_FILE).exists()
    # A probe holds only for the precision that it was taken in.
    probed_in_4_bits = from_a_run and _read_json(folder / PROBE_FILE).get("dtype") == FOUR_BIT
    keeps_probe = from_a_run and probed_in_4_bits == (base.quantization == FOUR_BIT)
    stays = keeps_probe and not in_ray_working_folder(location)  # other nodes may lack that folder
    if stays and recorded_base == base.name:
        return FirstAdapter(location, location)

    from reasonray.models.loading import empty_model
    from reasonray.training.adapters import save_adapter

    model = empty_model(base)
    lora = _read(folder, model, base)
    _check_base(recorded_base, base, engine_will_check=keeps_probe)
    if stays:
        return FirstAdapter(location, location)

    files = (ADAPTER_CONFIG, ADAPTER_WEIGHTS if (folder / ADAPTER_WEIGHTS).exists() else PICKLED_ADAPTER_WEIGHTS)
    contents = digest([Store(str(folder)).hashes(file) for file in files])
    name = imported_name(contents, by_method=trained_by_method(Policy(adapter=location)))
    copy = cache_folder() / f"adapter-{digest(contents, base.name, base.revision, keeps_probe)}"
    if not copy.exists():
        with tempfile.TemporaryDirectory(dir=copy.parent) as scratch:
            written = Path(scratch, "adapter")
            save_adapter(lora, model, base, written)
            if keeps_probe:
                shutil.copyfile(folder / PROBE_FILE, written / PROBE_FILE)
            written.rename(copy)
    return FirstAdapter(name, location if from_a_run else name, copy)


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"has a damaged {file.name}: {first_line(error)}") from None


def _read(folder: Path, model: Any, base: Weights) -> Any:
    from reasonray.models.lora import NotPlainLora, OtherBase, read_lora

    try:
        lora = read_lora(folder, model)
    except NotPlainLora as error:
        raise UserError(f"{error}, which engines cannot serve; {MERGE_IT}") from None
    except OtherBase as error:
        raise UserError(f"is an adapter of another model than '{base.name}': it {error}") from None
    except Exception as error:  # JSON, safetensors and pickle each have their own for a damaged file
        raise UserError(f"cannot be read: {first_line(error)}") from None
    if lora.rank > MAX_RANK:
        raise UserError(f"has rank {lora.rank}, and engines serve at most {MAX_RANK}; {MERGE_IT}")
    return lora


def _check_base(recorded: str, base: Weights, engine_will_check: bool) -> None:
    """Models of one size, such as a base model and its chat version, differ only by name or by their weights."""
    if recorded.lower() == base.name.lower():
        return
    if Path(recorded).is_dir() and not base.revision:
        same = _weights_hashes(recorded) == _weights_hashes(base.name)
    elif HUB_NAME.fullmatch(recorded) and base.revision:
        same = False
    else:  # one of them may be a copy of the other
        same = engine_will_check or _model_name(recorded) == _model_name(base.name)
    if not same:
        raise UserError(
            f"was trained on '{recorded}', not on '{base.name}'; set that as the model, "
            f"or if they hold the same weights, correct base_model_name_or_path in its {ADAPTER_CONFIG}"
        )


def _weights_hashes(folder: str) -> set[str]:
    files = [*Path(folder).glob("*.safetensors"), *Path(folder).glob("pytorch_model*.bin")]
    return {Store(str(file.resolve())).hashes()[""] for file in files}


def _model_name(location: str) -> str:
    """The last part of a name or path. In the Hub's cache, that is the NAME of `models--OWNER--NAME/snapshots/...`."""
    path = PurePosixPath(location)
    if path.parent.name == "snapshots":
        return path.parent.parent.name.rpartition("--")[2].lower()
    return path.name.lower()
