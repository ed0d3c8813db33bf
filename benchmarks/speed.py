"""Our speed beside the peers', as Markdown tables.

python benchmarks/speed.py [NAME...] [--eager] [--etth1 ETTh1.csv] [--images DIRECTORY]

With no names it runs everything that it has the data for. DIRECTORY holds train/, val/ and test/.
WITHOUT_BF16=1 keeps the training steps in fp32, as on a processor that lacks it.
"""

import tempfile
from argparse import ArgumentParser
from pathlib import Path

import torch

from processes import row
from step_worker import CASES, DEVICE
from steps import compare_steps
from tsformer_core.runtime.memory import keep_freed_memory

REQUIRED_OPTIONS = {"epoch": None, "m3": None, "etth1": "etth1", "classify": "images", "finetune": "images"}


def main() -> None:
    parser = ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*CASES, *REQUIRED_OPTIONS]))
    parser.add_argument("--eager", action="store_true", help="leave out the compiled variants, which take minutes")
    parser.add_argument("--etth1")
    parser.add_argument("--images")
    options = parser.parse_args()
    possible = [*CASES, *(name for name, need in REQUIRED_OPTIONS.items() if need is None or getattr(options, need))]
    if unknown := set(options.names) - set(possible):
        parser.error(f"{min(unknown)} is not a benchmark, or lacks its data")
    names = options.names or possible
    keep_freed_memory()
    print(f"torch {torch.__version__}, {DEVICE}, {torch.get_num_threads()} threads\n")
    if cases := [name for name in names if name in CASES]:
        compare_steps(cases, include_compiled=not options.eager)
    if chosen := [name for name in names if name in REQUIRED_OPTIONS]:
        import jobs

        print()
        row("Job, seconds", "Ours", "Peer", "Ratio", "GiB, ours", "GiB, peer", heading=True)
        for name in chosen:
            with tempfile.TemporaryDirectory() as scratch:
                getattr(jobs, name)(Path(scratch), options)


if __name__ == "__main__":
    main()
