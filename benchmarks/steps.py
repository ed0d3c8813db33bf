"""Single steps, beside the peers. Each variant is a process, the processes alternate, and the median counts."""

import json
import os
import select
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch

from processes import HERE, PEER_PYTHON, row
from step_worker import CASES, DEVICE, build_training_step, measure_seconds
from tsformer_core import kernels

ROUND_COUNT = 5
# Every worker keeps the memory that it frees, as our command does.
ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
ENVIRONMENT |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}


@dataclass
class Worker:
    """A running `step_worker.py`."""

    case: str
    library: str
    mode: str
    times: list[float] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        python = PEER_PYTHON if self.library == "neuralforecast" else (sys.executable,)
        command = [*python, HERE / "step_worker.py", self.case, self.library, self.mode]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | ENVIRONMENT
        )

    def wait_until_ready(self, deadline: float | None = None) -> bool:
        """Whether the warm-up succeeded before `deadline`, on the monotonic clock. If not, the process is ended."""
        timeout = None if deadline is None else max(deadline - time.monotonic(), 0)
        if select.select([self.process.stdout], [], [], timeout)[0]:
            self.metadata = json.loads(self.process.stdout.readline() or "{}")
        if not self.metadata:
            self.process.kill()
            print(f"skipping {self.case}, {self.library}, {self.mode}: it failed or timed out", flush=True)
        return bool(self.metadata)

    def request(self, command: str) -> Any:
        self.process.stdin.write(f"{command}\n".encode())
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

    def time_step(self) -> None:
        self.times.append(self.request("time"))

    def close(self) -> None:
        self.metadata |= json.loads(self.process.communicate()[0])

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    def __str__(self) -> str:
        details = [self.library] if self.library != "ours" else []
        details.append(self.metadata["precision"])
        if "compiled" in self.mode:
            details.append(f"{self.metadata['first']:.0f} s to compile")
        return f"{1000 * self.seconds:.0f} ({', '.join(details)})"


@cache
def measure_matmul_limit(precision: str) -> float:
    """FLOPs a second in a large product, by the fastest known path."""
    size = 2048 if DEVICE == "cpu" else 8192
    a = torch.randn(size, size, dtype=torch.bfloat16 if precision == "bf16" else torch.float32, device=DEVICE)
    products = [partial(kernels.linear, a, a)]
    products += [partial(kernels.packed_linear, a, kernels.pack_weight(a), None)] if kernels.can_pack(a) else []
    return 2 * size**3 / min(map(measure_seconds, products * 10))


@cache
def measure_bandwidth_limit() -> float:
    """Bytes a second, in reading 1 GiB: by a sum or by a product with a vector, whichever is faster."""
    a = torch.ones(2**16, 2**12, device=DEVICE)
    return a.nbytes / min(map(measure_seconds, [a.sum, lambda: a @ a[0]] * 5))


def find_fastest(workers: list[Worker], is_ours: bool, *modes: str) -> Worker | None:
    matches = [worker for worker in workers if (worker.library == "ours") == is_ours and worker.mode in modes]
    return min(matches, key=lambda worker: worker.seconds, default=None)


def compare_steps(cases: list[str], include_compiled: bool) -> None:
    header = ["Step, ms", "Ours", "Peer", "Ratio", "Ours, compiled", "Peer, compiled", "Best to best"]
    row(*header, "Fraction of the limit", "GiB, ours", "GiB, peer", heading=True)
    for case in cases:
        build, peers = CASES[case]
        is_training = getattr(build, "func", None) is build_training_step
        modes = ["eager", "compiled"] if include_compiled and is_training else ["eager"]
        # One at a time, so that a worker's choice of precision is not disturbed by the others.
        candidates = (Worker(case, library, mode) for library in ("ours", *peers) for mode in modes)
        workers = [worker for worker in candidates if worker.wait_until_ready()]
        for worker in workers * ROUND_COUNT:
            worker.time_step()
        for worker in workers:
            worker.close()

        ours, peer, our_best, peer_best = (
            find_fastest(workers, is_ours, *allowed) for allowed in (["eager"], modes) for is_ours in (True, False)
        )
        if byte_count := ours.metadata.get("bytes"):
            limit = measure_bandwidth_limit()
            fraction = f"{byte_count / our_best.seconds / limit:.0%} of {limit / 1e9:.0f} GB/s"
        else:
            flops, limit = peer.metadata["flops"], measure_matmul_limit(our_best.metadata["precision"])
            fraction = f"{flops / our_best.seconds / limit:.0%} ({flops / 1e9:.0f} GFLOP at {limit / 1e12:.2f} TFLOP/s)"
        compiled = [find_fastest(workers, is_ours, "compiled") or "" for is_ours in (True, False)]
        memory = (f"{worker.metadata['peak'] / 2**30:.1f}" for worker in (ours, peer))
        eager_ratio, best_ratio = peer.seconds / ours.seconds, peer_best.seconds / our_best.seconds
        row(case, ours, peer, f"{eager_ratio:.2f}", *compiled, f"{best_ratio:.2f}", fraction, *memory)
