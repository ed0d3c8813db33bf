from pathlib import Path

from tsformer_vision.samples import write_solid_pairs, write_solids

SMALL = {"finetune": "--epochs 1"}


def write_files():
    write_solids(Path("clouds"), 2, 1, 1)
    write_solid_pairs(Path("scans"), 2, 1, 1)
