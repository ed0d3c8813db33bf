"""Times a command as a whole process, and names the commands that run each side."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
TSFORMER = (sys.executable, "-m", "tsformer")

# The forecasting peers need an older pandas than ours, so they have an environment of their own.
PEER_PACKAGES = ("neuralforecast", "statsforecast", "chronos-forecasting")
ISOLATED_PYTHON = (
    "uv run --quiet --no-project --isolated " + "".join(f"--with {name} " for name in PEER_PACKAGES) + "python"
)
PEER_PYTHON = tuple(shlex.split(os.environ.get("PEER_PYTHON", ISOLATED_PYTHON)))
PEERS = (*PEER_PYTHON, HERE / "peers.py")


class Run(NamedTuple):
    seconds: float
    gibibytes: float
    output: str


def run(*command: object) -> Run:
    """The wall time, the peak resident memory (on Linux) and the standard output."""
    start_time = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return Run(time.perf_counter() - start_time, usage.ru_maxrss / 2**20, output)


def row(*cells: object, heading: bool = False) -> None:
    """One row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|" + f"\n|{'---|' * len(cells)}" * heading, flush=True)
