"""Head counts, position schemes and norm placement, each on a small budget of Multi30k.

python benchmarks/translation.py DIRECTORY     with train.de, train.en, val.de and val.en
"""

import sys

import torch

from processes import row
from tsformer.text import EncoderDecoder, ParallelText, TranslationTask
from tsformer_core.runtime.memory import keep_freed_memory
from tsformer_core.training import Optimization
from tsformer_core.training.fitting import fit_task

BASE = {"tokens": 2000, "longest": 96, "width": 128, "depth": 2, "heads": 4, "hidden": 256, "dropout": 0.0}
BASE |= {"positions": "sinusoidal", "input_scale": 128**0.5}
VARIANTS = [{}, {"heads": 1}, {"heads": 8}, {"pre_norm": False}]
VARIANTS += [{"positions": name} for name in ("learned", "rotary", "alibi", "relative", "none")]
OPTIMIZATION = Optimization(lr=5e-3, betas=(0.9, 0.98), schedule="linear", warmup=40, optimizer="muon")


def main(directory: str) -> None:
    keep_freed_memory()
    row("Change", "Validation loss", "Validation BLEU", heading=True)
    data = ParallelText(f"{directory}/{{split}}.de", f"{directory}/{{split}}.en", batch_size=96)
    for seed, change in [(1, {}), *((0, change) for change in VARIANTS)]:
        torch.manual_seed(seed)
        task = TranslationTask(EncoderDecoder(**BASE | change), optimization=OPTIMIZATION)
        scores = fit_task(task, data, "training", max_epochs=1, gradient_clip_val=1.0).curves.values
        name = ", ".join(f"{key}: {value}" for key, value in change.items()) or f"none, seed {seed}"
        row(name, f"{scores['val_loss'][-1]:.3f}", f"{scores['val_bleu'][-1]:.1f}")


if __name__ == "__main__":
    main(sys.argv[1])
