"""The files in clusters/ and docker/, against their schemas and against each other. Nothing is launched."""

import json
import os
import re
import shlex
import subprocess
import tomllib
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ray.autoscaler._private.util import prepare_config, validate_config

from reasonray.backends.ray import rayjob
from reasonray.config.load import load_job

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()

launchers = pytest.mark.parametrize("cloud", ["aws", "gcp"])
manifests = pytest.mark.parametrize("kind", ["rayjob", "raycluster"])


def load(path):
    return yaml.safe_load((ROOT / path).read_text())


def pins(path):
    lines = (ROOT / path).read_text().splitlines()
    pairs = [line.split("==") for line in lines if line and not line.startswith("#")]
    return {canonicalize_name(pair[0]): pair[1] for pair in pairs if len(pair) == 2}


def closed(schema):
    """The schema with unknown keys refused. Kubernetes would drop them, and Ray would ignore some."""
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {key: closed(value) for key, value in schema["properties"].items()}
        schema["additionalProperties"] = False
    if "items" in schema:
        schema["items"] = closed(schema["items"])
    return schema


def mistakes(document, schema):
    return [f"{error.json_path}: {error.message}" for error in jsonschema.Draft7Validator(schema).iter_errors(document)]


def launcher_schema():
    return closed(json.loads(distribution("ray").locate_file("ray/autoscaler/ray-schema.json").read_text()))


@cache
def kuberay_schema(kind):
    data = os.environ.get("REASONRAY_TEST_DATA")
    if not data:
        pytest.skip("REASONRAY_TEST_DATA does not name the folder that holds kuberay/")
    text = Path(data, "kuberay", f"ray.io_{kind}s.yaml").read_text()
    definition = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
    (version,) = (version for version in definition["versions"] if version["name"] == "v1")
    schema = closed(version["schema"]["openAPIV3Schema"])
    schema["properties"]["apiVersion"] = {"const": f"{definition['group']}/v1"}
    schema["properties"]["kind"] = {"const": definition["names"]["kind"]}
    return schema


def node_types(cloud):
    config = load(f"clusters/{cloud}.yaml")
    workers = config["available_node_types"]
    return workers.pop(config["head_node_type"]), list(workers.values())


def cluster_spec(kind):
    spec = load(f"clusters/{kind}.yaml")["spec"]
    return spec.get("rayClusterSpec", spec)


def pods(kind):
    spec = cluster_spec(kind)
    return [group["template"]["spec"] for group in [spec["headGroupSpec"], *spec["workerGroupSpecs"]]]


def mounted(pod, path):
    (name,) = (mount["name"] for mount in pod["containers"][0]["volumeMounts"] if mount["mountPath"] == path)
    return next(volume for volume in pod["volumes"] if volume["name"] == name)


@launchers
def test_launcher_file_fits_rays_schema(cloud):
    assert mistakes(load(f"clusters/{cloud}.yaml"), launcher_schema()) == []


@launchers
def test_rays_launcher_accepts_the_file_with_its_defaults_filled_in(cloud):
    config = prepare_config(load(f"clusters/{cloud}.yaml"))
    validate_config(config)
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []  # Ray's would replace its own wheel


@launchers
def test_launcher_head_is_private_and_takes_no_work(cloud):
    config = load(f"clusters/{cloud}.yaml")
    head, _ = node_types(cloud)
    assert config["auth_mode"] == "token"
    assert head["resources"] == {"CPU": 0}
    assert not {"InstanceMarketOptions", "scheduling"} & head["node_config"].keys()
    assert {"--num-cpus=0", "--dashboard-host=127.0.0.1"} <= set(shlex.split(config["head_start_ray_commands"][-1]))


@launchers
def test_launcher_workers_are_spot_and_scale_from_zero(cloud):
    _, workers = node_types(cloud)
    assert any(worker["resources"].get("GPU") for worker in workers)
    for worker in workers:
        node = worker["node_config"]
        assert worker["min_workers"] == 0 < worker["max_workers"]
        if cloud == "aws":
            assert node["InstanceMarketOptions"]["MarketType"] == "spot"
        else:
            assert node["scheduling"]["provisioningModel"] == "SPOT"
        options = worker.get("docker", {}).get("worker_run_options", [])
        assert ("--gpus all" in options) == ("GPU" in worker["resources"])


@launchers
def test_launcher_commands_parse_and_leave_the_images_packages_alone(cloud):
    config = load(f"clusters/{cloud}.yaml")
    assert config["setup_commands"] == config["head_setup_commands"] == config["worker_setup_commands"] == []
    commands = [command for key, value in config.items() if key.endswith("_commands") for command in value]
    subprocess.run(["bash", "-n"], input="\n".join(commands), text=True, check=True)


@manifests
def test_manifest_fits_kuberays_schema(kind):
    assert mistakes(load(f"clusters/{kind}.yaml"), kuberay_schema(kind)) == []


@manifests
def test_kuberay_cluster_is_private_and_scales_from_zero(kind):
    spec = cluster_spec(kind)
    head = spec["headGroupSpec"]
    assert spec["rayVersion"] == pins("docker/requirements-gpu.txt")["ray"]
    assert spec["authOptions"]["mode"] == "token"
    assert head["serviceType"] == "ClusterIP" and not head.get("enableIngress")
    assert head["rayStartParams"]["num-cpus"] == "0"
    assert spec["enableInTreeAutoscaling"]
    for group in spec["workerGroupSpecs"]:
        assert group["replicas"] == group["minReplicas"] == 0 < group["maxReplicas"]
    head_gpus, *worker_gpus = ("nvidia.com/gpu" in pod["containers"][0]["resources"]["limits"] for pod in pods(kind))
    assert any(worker_gpus) and not head_gpus


@manifests
def test_every_pod_has_the_secrets_and_the_weights_without_root(kind):
    claim = load("clusters/weights.yaml")
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    for pod in pods(kind):
        (container,) = pod["containers"]
        assert container["envFrom"] == [{"secretRef": {"name": "reasonray-secrets"}}]
        assert "env" not in container
        assert pod["securityContext"]["runAsNonRoot"]
        weights = mounted(pod, "/home/ray/.cache/huggingface")
        assert weights["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]


def test_rayjob_restarts_a_dead_driver_on_an_output_that_outlives_the_cluster():
    spec = load("clusters/rayjob.yaml")["spec"]
    *program, command, job, output, gpus = shlex.split(spec["entrypoint"])
    overrides = dict(pair.split("=") for pair in (output, gpus))
    assert (program, command) == (["python", "-m", rayjob.__name__], "run")
    assert spec["backoffLimit"] > 0 and spec["shutdownAfterJobFinishes"]
    assert "://" in overrides["output"] and int(overrides["gpus"]) > 0
    for pod in pods("rayjob"):
        assert "configMap" in mounted(pod, str(Path(job).parent))


def test_rayjobs_overrides_are_keys_of_a_job(job):
    *_, output, gpus = shlex.split(load("clusters/rayjob.yaml")["spec"]["entrypoint"])
    loaded = load_job(job, [output, gpus])
    assert (f"output={loaded.output}", f"gpus={loaded.gpus}") == (output, gpus)


@pytest.mark.parametrize(("ended", "status", "stops"), [(0, 0, 0), (1, 1, 0), (2, 2, 1), (143, 143, 0), (-9, 137, 0)])
def test_rayjob_stops_itself_after_a_mistake_and_only_then(ended, status, stops, monkeypatch):
    stopped = []
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps({"metadata": {"job_submission_id": "mine"}}))
    monkeypatch.setattr(rayjob, "STOP_SECONDS", 0)
    monkeypatch.setattr(rayjob, "JobSubmissionClient", lambda: SimpleNamespace(stop_job=stopped.append))
    monkeypatch.setattr(subprocess, "run", lambda command: SimpleNamespace(returncode=ended))
    assert rayjob.main(["run", "job.yaml"]) == status
    assert stopped == ["mine"] * stops


@pytest.mark.parametrize("target", ["cpu", "gpu", "alfworld"])
def test_image_runs_without_root_and_copies_only_what_the_build_has(target):
    stage = DOCKERFILE.split(f" AS {target}\n")[1].split("\nFROM ")[0]
    assert re.findall(r"^USER (.*)", stage, re.M)[-1:] == ["1000:1000"]
    admitted = (ROOT / ".dockerignore").read_text().splitlines()
    for source in " ".join(re.findall(r"^COPY (?!--from)(.*) \S+$", stage, re.M)).split():
        assert (ROOT / source).exists() and f"!{source}" in admitted


@pytest.mark.parametrize(("path", "extras"), [("constraints.txt", []), ("docker/requirements-gpu.txt", ["vllm"])])
def test_image_pins_meet_the_projects_requirements(path, extras):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + [line for extra in extras for line in project["optional-dependencies"][extra]]
    pinned = pins(path)
    for requirement in map(Requirement, wanted):
        version = pinned.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, f"{path} does not meet {requirement}"


def test_gpu_pins_are_fresh_and_are_the_tested_versions_where_vllm_allows():
    chosen, locked = pins("docker/requirements-gpu.in"), pins("docker/requirements-gpu.txt")
    assert chosen.items() <= locked.items()
    tested = pins("constraints.txt")
    differing = {name for name in tested.keys() & locked.keys() if tested[name] != locked[name]}
    # reasoning-gym, which the images lack, holds tabulate back.
    assert differing == {"torch", "numpy", "opentelemetry-proto", "tabulate"}
    assert {"boto3", "google-api-python-client"} <= locked.keys()
    assert "://" not in (ROOT / "docker/requirements-gpu.txt").read_text()


def test_compose_publishes_on_loopback_only_and_needs_a_token():
    services = load("docker/compose.yaml")["services"]
    assert services.keys() == {"ray", "prometheus", "grafana"}
    for service in [*services.values(), *load("docker/compose.gpu.yaml")["services"].values()]:
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert "network_mode" not in service
    assert services["ray"]["environment"]["RAY_AUTH_MODE"] == "token"
    assert services["ray"]["environment"]["RAY_AUTH_TOKEN"].startswith("${RAY_AUTH_TOKEN:?")


def test_compose_leads_from_rays_metrics_to_the_dashboard():
    services = load("docker/compose.yaml")["services"]
    port = re.search(r"--metrics-export-port=(\d+)", services["ray"]["command"][-1])[1]
    assert load("docker/prometheus.yml")["scrape_configs"][0]["static_configs"] == [{"targets": [f"ray:{port}"]}]
    assert load("docker/grafana/datasources.yml")["datasources"][0]["url"] == "http://prometheus:9090"
    volumes = [volume.split(":") for service in services.values() for volume in service["volumes"]]
    files = {source: Path(target) for source, target, *_ in volumes if source.startswith("./")}
    assert all((ROOT / "docker" / source).is_file() for source in files)
    (provider,) = load("docker/grafana/dashboards.yml")["providers"]
    assert files["./grafana/reasonray.json"].parent == Path(provider["options"]["path"])


def test_every_panel_follows_the_chosen_run_and_keeps_the_labels_of_its_legend():
    for panel in json.loads((ROOT / "docker/grafana/reasonray.json").read_text())["panels"]:
        for target in panel["targets"]:
            assert re.search(r'ray_reasonray_\w+\{run=~"\$run"', target["expr"])
            kept = re.search(r"by \((.*?)\)", target["expr"])[1].split(", ")
            assert re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]) == kept


def test_prometheus_sends_rays_token():
    compose, (scrape,) = load("docker/compose.yaml"), load("docker/prometheus.yml")["scrape_configs"]
    (secret,) = compose["services"]["prometheus"]["secrets"]
    assert scrape["authorization"]["credentials_file"] == f"/run/secrets/{secret}"
    assert compose["secrets"][secret] == {"environment": "RAY_AUTH_TOKEN"}
