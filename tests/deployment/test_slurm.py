"""What clusters/slurm.sbatch decides. Slurm's commands, Ray and reasonray are stand-ins that note their calls."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

SCRIPT = Path(__file__).parents[2] / "clusters/slurm.sbatch"
# reasonray does what DRIVER says, with $PPID as the batch script.
STAND_INS = {
    "ray": """
        [[ $1 == get-auth-token ]] && exec echo secret
        echo $$ >>pids
        echo "$RAY_AUTH_MODE $RAY_AUTH_TOKEN $*" >>nodes
        if [[ $* =~ --temp-dir=([^ ]+) ]]; then
            echo $$ >head
            [[ -e $HOME/ray_bootstrap_config.yaml && -z $BROKEN ]] || exit 1
            echo head:1 >"${BASH_REMATCH[1]}/ray_current_cluster"
        fi
        exec sleep 60""",
    "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    "python": "[[ $2 == *ray.init* ]] || exec echo 20000; until (($(wc -l <nodes) == $4)); do sleep 0.01; done",
    "reasonray": 'echo $$ >>pids; printf "%s\\n" "$RAY_ADDRESS" "$@" >arguments; eval "$DRIVER"',
    "squeue": "echo $STATE",
    "scontrol": "echo $* >requeued",
    "mktemp": f'exec {shutil.which("mktemp")} -d "$PWD/ray-XXXXXX"',
}
UNTIL_STOPPED = "exec sleep 60"


@pytest.fixture
def sbatch(tmp_path):
    """Runs the script once, and returns its exit status and whether it asked for a requeue."""
    for folder in ("bin", "home"):
        (tmp_path / folder).mkdir()
    for name, body in STAND_INS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    def run(driver, arguments=("run", "job.yaml"), **variables):
        for name in ("nodes", "pids"):
            (tmp_path / name).write_text("")
        (tmp_path / "requeued").unlink(missing_ok=True)
        environment = {
            "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
            "HOME": str(tmp_path / "home"),
            "SLURM_JOB_ID": "7",
            "SLURM_JOB_NUM_NODES": "2",
            "SLURM_JOB_NODELIST": "n[1-2]",
            "SLURMD_NODENAME": "n1",
            "SLURM_CPUS_PER_TASK": "3",
            "STATE": "RUNNING",
            "DRIVER": driver,
        }
        ended = subprocess.run(["bash", SCRIPT, *arguments], cwd=tmp_path, env=environment | variables, timeout=50)
        assert not any(psutil.pid_exists(int(pid)) for pid in (tmp_path / "pids").read_text().split())
        return ended.returncode, (tmp_path / "requeued").exists()

    return run


def test_every_node_has_the_token_and_only_its_own_share(sbatch, tmp_path):
    arguments = ("run", "my job.yaml", "roles.generator.system=$(say) 'it'")
    assert sbatch("exit 0", arguments) == (0, False)
    assert (tmp_path / "arguments").read_text().splitlines() == ["head:1", *arguments]
    head, worker = (tmp_path / "nodes").read_text().splitlines()
    assert "--dashboard-host=127.0.0.1" in head and "--address=head:1" in worker
    for node in (head, worker):
        assert node.startswith("token secret ") and node.count("secret") == 1
        assert "--num-cpus=3 --num-gpus=0" in node
    assert not (tmp_path / "home/ray_bootstrap_config.yaml").exists()


@pytest.mark.parametrize(
    ("driver", "variables", "outcome"),
    [
        pytest.param("exit 2", {}, (2, False), id="mistake"),
        pytest.param(f"kill -USR1 $PPID; {UNTIL_STOPPED}", {}, (143, True), id="time limit"),
        pytest.param("exit 0", {"SLURM_JOB_NUM_NODES": "1"}, (0, False), id="one node"),
        pytest.param("trap '' TERM; kill -USR1 $PPID", {}, (0, False), id="finished just in time"),
        pytest.param(f"kill -TERM $PPID; {UNTIL_STOPPED}", {}, (143, False), id="ended by Slurm"),
        pytest.param("exit 1", {"STATE": "COMPLETING"}, (1, False), id="cancelled"),
        pytest.param(f"kill $(<head); {UNTIL_STOPPED}", {}, (1, True), id="Ray died"),
        pytest.param("exit 0", {"BROKEN": "yes"}, (1, True), id="Ray did not start"),
        pytest.param("exit 1", {"SLURM_RESTART_COUNT": "50"}, (1, False), id="too many restarts"),
    ],
)
def test_only_what_can_get_further_is_requeued(sbatch, driver, variables, outcome):
    assert sbatch(driver, **variables) == outcome


def test_the_third_failure_is_the_last_however_many_time_limits_came_between(sbatch):
    time_limit = f"kill -USR1 $PPID; {UNTIL_STOPPED}"
    requeued = [sbatch(driver)[1] for driver in ("exit 1", time_limit, "exit 1", "exit 1")]
    assert requeued == [True, True, True, False]


def test_a_failed_pilot_is_not_tried_again(sbatch):
    assert sbatch("exit 1", ("pilot", "job.yaml")) == (1, False)


def test_a_missing_command_starts_nothing(sbatch, tmp_path):
    assert sbatch("exit 0", ("job.yaml", "gpus=2")) == (2, False)
    assert (tmp_path / "nodes").read_text() == ""
