"""`finetune --model CHECKPOINT`."""

import shutil

import pytest
import torch

import tsformer
from tsformer_vision import Predictor

RED, GREEN, BLUE, YELLOW = (200, 30, 30), (30, 200, 30), (30, 30, 200), (200, 200, 30)


@pytest.fixture
def first(tiny, write_color):
    for name, color in {"red": RED, "green": GREEN, "blue": BLUE}.items():
        write_color(f"old/{name}", color, 20)
        write_color(f"unseen/{name}", color, 5)
    write_color("new/yellow", YELLOW, 20)
    write_color("unseen/yellow", YELLOW, 5)
    tsformer.finetune("old", "first.ckpt", model=tiny, epochs=2)
    return "first.ckpt"


def test_classes_without_images_are_still_recognized_after_two_additions(first, write_color):
    write_color("new/red", RED, 10)
    assert tsformer.finetune("new", "second.ckpt", model=first)["accuracy"].item() == 1
    write_color("newer/white", (230, 230, 230), 20)
    write_color("unseen/white", (230, 230, 230), 5)
    tsformer.finetune("newer", "third.ckpt", model="second.ckpt")
    assert tsformer.evaluate("third.ckpt", "unseen")[["images", "accuracy"]].iloc[0].tolist() == [25, 1]


def test_training_that_would_lose_classes_is_refused_unless_they_are_replaced(first, write_color):
    write_color("new/red", RED, 10)
    for options in ({"method": "full"}, {"epochs": 2}, {"image_size": 48}):
        with pytest.raises(tsformer.InputError, match=r"no images of 2 .* such as blue.*--replace-classes"):
            tsformer.finetune("new", "second.ckpt", model=first, **options)
    tsformer.finetune("new", "second.ckpt", model=first, epochs=1, replace_classes=True)
    assert Predictor.load("second.ckpt").network.class_names == ["red", "yellow"]


def test_a_checkpoint_without_exemplars_is_not_extended_at_the_cost_of_classes(tiny, write_color):
    write_color("new/a", RED, 4)
    write_color("new/z", BLUE, 4)
    with pytest.raises(tsformer.InputError, match="add images of them, or add --replace-classes"):
        tsformer.finetune("new", "model.ckpt", model=tiny)


def test_the_checkpoints_training_images_are_never_held_out(first):
    shutil.copytree("old", "new", dirs_exist_ok=True)
    scores = tsformer.finetune("new", "second.ckpt", model=first, seed=1, epochs=1)
    before, after = (Predictor.load(path).training_record.digests for path in (first, "second.ckpt"))
    assert (len(before), scores["images"].item(), len(after)) == (51, 12, 68) and torch.isin(before, after).all()
    assert tsformer.evaluate("second.ckpt", "new")["images"][0] == 12


def test_old_classes_start_from_their_weights(first, monkeypatch):
    shutil.copytree("old", "new", dirs_exist_ok=True)
    shutil.move("new/yellow", "new/amber")
    monkeypatch.setattr("tsformer_core.training.Optimization.compute_lr_factor", lambda *_: 0.0)
    tsformer.finetune("new", "second.ckpt", model=first, epochs=1)
    before, after = (Predictor.load(path).network.head.weight for path in (first, "second.ckpt"))
    assert torch.equal(after[1:], before) and not after[0].any()
