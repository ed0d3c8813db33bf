"""Files that version 0.1.0 wrote, with random weights. Never regenerate them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import tsformer
from tsformer_vision import ClassificationTask, Predictor, ViT
from tsformer_vision.data.shapes import draw_shapes

FIXTURES = Path(__file__).with_name("format-1")
CHECKPOINT = FIXTURES / "timm-module.ckpt"


def test_a_format_1_timm_module_gives_its_recorded_probabilities():
    Image.fromarray((np.arange(40 * 48 * 3) * 7 % 256).astype(np.uint8).reshape(40, 48, 3)).save("image.png")
    actual = tsformer.classify(CHECKPOINT, "image.png", top=3, precision="32-true")[["label", "probability"]]
    pd.testing.assert_frame_equal(actual, pd.read_csv(CHECKPOINT.with_suffix(".csv")), check_dtype=False, rtol=1e-4)


def test_a_format_1_run_of_finetune_resumes_at_its_step(monkeypatch):
    shutil.copy(FIXTURES / "stopped.ckpt.resume", ".")
    Predictor(ViT(3, 16, 8, 4, 2, 1)).save("start.ckpt")
    steps = []
    monkeypatch.setattr(ClassificationTask, "on_train_batch_start", lambda task, *_: steps.append(task.global_step))
    images = draw_shapes(Path("images"), 6, 2, 0)
    tsformer.finetune(images, "stopped.ckpt", model="start.ckpt", epochs=3, batch_size=5, resume=True)
    assert steps == list(range(5, 12)) and Predictor.load("stopped.ckpt").network.preprocessing.crop_mode == "center"
