from pathlib import Path

from tsformer_vision.samples import draw_scenes

SMALL = {"finetune": "--epochs 1 --image-size 56"}


def write_files():
    draw_scenes(Path("cells"), 4, 2, 2)
