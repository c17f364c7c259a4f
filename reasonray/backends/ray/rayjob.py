"""The entrypoint of a KubeRay RayJob: `python -m reasonray.backends.ray.rayjob run JOB [KEY=VALUE]...`.

KubeRay retries a failed Ray job on a new cluster whatever its exit status, and leaves a stopped one alone.
So after a mistake in the job, which no retry can mend, this has its own Ray job stopped before it can fail.
"""

import json
import os
import subprocess
import sys
import time

from ray.job_submission import JobSubmissionClient

MISTAKE = 2  # reasonray's exit status for one
STOP_SECONDS = 60


def main(arguments: list[str]) -> int:
    status = subprocess.run([sys.executable, "-m", "reasonray", *arguments]).returncode
    if status == MISTAKE:
        print("A retry would meet the same mistake, so this job stops itself.", file=sys.stderr, flush=True)
        job_config = json.loads(os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"])
        JobSubmissionClient().stop_job(job_config["metadata"]["job_submission_id"])
        time.sleep(STOP_SECONDS)  # Ray ends this process; if it exited first, the job would count as failed
    if status < 0:  # killed by a signal, which a shell reports in this way
        return 128 - status
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
