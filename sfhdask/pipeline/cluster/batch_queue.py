"""Ask a batch system whether jobs that have not yet sent a worker ever can."""

import re
import subprocess
from collections.abc import Collection

import psutil

_LISTING = {
    "slurm": ["squeue", "--all", "--noheader", "--format=%i", "--user"],
    "pbs": ["qstat", "-u"],
    "sge": ["qstat", "-u"],
    "lsf": ["bjobs", "-u"],
}
_SGE_STATE = 4  # the column in which an E marks a job that stays queued, and will never run
_ANSWER_SECONDS = 60


def have_all_failed(kind: str, job_ids: Collection[str]) -> bool:
    """Whether each job has left the queue or is stuck in error. False if the queue does not say."""
    command = [*_LISTING[kind], psutil.Process().username()]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_ANSWER_SECONDS)
    except OSError, subprocess.TimeoutExpired:
        return False
    if answer.returncode and "No unfinished job" not in answer.stdout + answer.stderr:
        return False
    rows = [line.split() for line in answer.stdout.splitlines() if line.strip()]
    if kind == "sge":
        rows = [row for row in rows if "E" not in "".join(row[_SGE_STATE : _SGE_STATE + 1])]
    alive = {re.split(r"\D", row[0])[0] for row in rows}  # PBS adds its server's name
    return bool(job_ids) and alive.isdisjoint(job_ids)
