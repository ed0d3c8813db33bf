"""The GPU tests and benchmarks, with no network. It prints the tables of docs/benchmarks.md.

python benchmarks/gpu.py [STAGE...] [--timeout SECONDS] [--profile]

Stages run in the order given, except that `tests` and `warm` overlap. By default all run.
It needs pytest, pytest-xdist, hypothesis, timm and transformers.
"""

import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

import epochs
from processes import HERE, row, run
from steps import Worker
from tsformer_core import kernels
from tsformer_core.kernels import attention
from tsformer_core.masks import Mask

ROUND_COUNT = 3
TEST_PATHS = ("tests/gpu", "tests/vision/test_pipeline.py")
# For each case of step_worker.py: our modes, the peer, and its modes.
STEP_VARIANTS = {
    "patchtst-16": (
        ["fp32", "graphs+fp32", "graphs+fp32+sdpa", "graphs+fp32+separate", "graphs", "compiled+graphs+fp32"],
        "transformers",
        ["fp32", "eager", "compiled+graphs+fp32"],
    ),
    "swin-t": (
        ["eager", "graphs", "compiled+graphs", "compiled+separate"],
        "timm",
        ["eager", "compiled", "compiled+math"],
    ),
    "vit-s": (["graphs", "compiled+graphs", "compiled+separate"], "timm", ["eager", "compiled"]),
}
# (B, H, T, E), the rows of the bias, the dtype, the mask, and the paths to compare
ATTENTION_CASES = {
    "Swin-T, first stage": (
        (128 * 64, 3, 49, 32),
        64,
        torch.bfloat16,
        Mask(),
        (attention.attend_with_triton, attention.attend_with_sdpa),
    ),
    "Swin-T, third stage": (
        (128 * 4, 12, 49, 32),
        4,
        torch.bfloat16,
        Mask(),
        (attention.attend_with_triton, attention.attend_with_sdpa),
    ),
    "PatchTST, width 16, fp32": (
        (896, 4, 42, 4),
        0,
        torch.float32,
        Mask(),
        (attention.attend_with_triton, attention.attend_with_sdpa),
    ),
    "64 tokens, heads of 64": (
        (2048, 8, 64, 64),
        0,
        torch.bfloat16,
        Mask(),
        (attention.attend_with_triton, attention.attend_with_sdpa),
    ),
    "Sliding window": (
        (1, 8, 16_384, 64),
        0,
        torch.bfloat16,
        Mask(window=256),
        (attention.attend_in_bands, attention.attend_with_sdpa),
    ),
}


def run_tests(options: Namespace) -> None:
    """Compare every kernel, recipe, precision and job with the CPU's results."""
    command = [
        sys.executable,
        "-m",
        "pytest",
        *TEST_PATHS,
        "-m",
        "gpu",
        "-n",
        "7",
        "--maxschedchunk",
        "1",
        "--durations",
        "8",
    ]
    with subprocess.Popen([*command, "-q", "--tb=short"], cwd=HERE.parent) as process:
        try:
            process.wait(options.timeout)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)  # pytest then reports the tests that have run
    if process.returncode:
        raise RuntimeError(f"pytest exited with status {process.returncode}")


def start_workers(compiled_only: bool = False) -> list[Worker]:
    return [
        Worker(case, library, mode)
        for case, (our_modes, peer, peer_modes) in STEP_VARIANTS.items()
        for library, modes in (("ours", our_modes), (peer, peer_modes))
        for mode in modes
        if "compiled" in mode or not compiled_only
    ]


def warm_caches(options: Namespace) -> None:
    """Compile every variant at once, so that the timed stages load their kernels from the cache."""

    def finish(worker: Worker) -> None:
        if worker.wait_until_ready(deadline):
            worker.close()
            print(
                f"compiled {worker.case}, {worker.library}, {worker.mode} in {worker.metadata['first']:.0f} s",
                flush=True,
            )

    deadline, workers = time.monotonic() + options.timeout, start_workers(compiled_only=True)
    with ThreadPoolExecutor(len(workers)) as pool:
        list(pool.map(finish, workers))


def time_steps(options: Namespace) -> None:
    """A forward pass, a backward pass and AdamW. All workers warm up together, and are then timed in turn."""
    deadline = time.monotonic() + options.timeout
    ready = [worker for worker in start_workers() if worker.wait_until_ready(deadline)]
    row("Training step", "Library", "Mode", "Precision", "ms", "Peer's best time / this time", heading=True)
    for case in STEP_VARIANTS:
        workers = [worker for worker in ready if worker.case == case]
        for worker in workers * ROUND_COUNT:
            worker.time_step()
        best = min((worker.seconds for worker in workers if worker.library != "ours"), default=math.nan)
        for worker in workers:
            figures = f"{1000 * worker.seconds:.2f}", f"{best / worker.seconds:.2f}"
            row(case, worker.library, worker.mode, worker.metadata["precision"], *figures)
    if options.profile:
        for case in STEP_VARIANTS:
            print_profile(min((w for w in ready if (w.case, w.library) == (case, "ours")), key=lambda w: w.seconds))
    with ThreadPoolExecutor() as pool:
        list(pool.map(Worker.close, ready))


def print_profile(worker: Worker) -> None:
    events = sorted(worker.request("profile"), key=lambda event: -event[2])
    print(f"\n{worker.case}, {worker.mode}: {sum(event[2] for event in events):.0f} µs in kernels")
    row("Kernel", "Calls", "µs", heading=True)
    for name, count, microseconds in events[:30]:
        row(name[:110], f"{count:.0f}", f"{microseconds:.0f}")


def time_epochs(options: Namespace) -> None:
    """PatchTST through our Trainer with its defaults, beside transformers' model in a plain loop."""
    with tempfile.TemporaryDirectory() as directory:
        path = epochs.write_table(Path(directory, "walks.csv"), 20_000)
        ours, peer = (
            float(run(sys.executable, epochs.__file__, name, path).output) for name in ("ours", "transformers")
        )
    row("Job", "Ours, s", "Peer, s", "Ratio", heading=True)
    row("A PatchTST epoch on 20,000 rows", f"{ours:.3f}", f"{peer:.3f}", f"{peer / ours:.2f}")


def time_finetune(options: Namespace) -> None:
    """`finetune` on synthetic JPEG files, beside timm's training loop. Both may use every core."""
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    subprocess.run([sys.executable, HERE / "finetune.py", "synthetic"], env=environment, check=True)


def time_attention(options: Namespace) -> None:
    """The forward and backward pass of each specialized path, beside the general one."""
    from triton.testing import do_bench

    def run_step(path, *arguments) -> None:
        torch.autograd.grad(path(*arguments, 0.0), [x for x in arguments if isinstance(x, torch.Tensor)], arguments[0])

    row("Attention", "Path", "ms", "Other path", "ms", "Ratio", heading=True)
    for name, ((batch, heads, tokens, head_dim), bias_rows, dtype, mask, pair) in ATTENTION_CASES.items():
        create = partial(torch.randn, device="cuda", dtype=dtype, requires_grad=True)
        q, k, v = (create(batch, tokens, heads, head_dim).transpose(1, 2) for _ in range(3))
        bias = create(bias_rows, heads, tokens, tokens) if bias_rows else None
        first, second = (do_bench(partial(run_step, path, q, k, v, mask, bias), return_mode="median") for path in pair)
        row(name, pair[0].__name__, f"{first:.3f}", pair[1].__name__, f"{second:.3f}", f"{second / first:.2f}")


STAGES = {
    "tests": run_tests,
    "warm": warm_caches,
    "steps": time_steps,
    "epochs": time_epochs,
    "attention": time_attention,
    "finetune": time_finetune,
}


def run_stage(name: str, options: Namespace) -> bool:
    """Whether the stage succeeded. Its failure does not prevent the other stages."""
    try:
        STAGES[name](options)
    except (Exception, SystemExit) as error:
        print(f"stage {name} failed: {error!r}", flush=True)
        return False
    print(flush=True)
    return True


def main() -> int:
    parser = ArgumentParser(usage=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    parser.add_argument(
        "--timeout", type=float, default=300, help="for the tests, and for a variant to compile and warm up"
    )
    parser.add_argument("--profile", action="store_true", help="list the kernels of our fastest steps")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"{min(unknown)} is not a stage")
    if not kernels.count_gpus():
        sys.exit("error: torch finds no usable GPU")
    os.environ |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "4"}
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n", flush=True)
    names, run_named = options.stages or list(STAGES), partial(run_stage, options=options)
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(run_named, [name for name in names if name in ("tests", "warm")]))
    results += [run_named(name) for name in names if name not in ("tests", "warm")]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
