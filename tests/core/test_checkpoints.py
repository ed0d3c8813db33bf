import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import tsformer
from tsformer.forecasting import PatchTST
from tsformer_core.errors import InputError
from tsformer_core.io import checkpoints
from tsformer_core.io.checkpoints import Checkpoint
from tsformer_core.network import Network


class CustomModule(Network):
    def __init__(self, width=3):
        super().__init__()
        self.head = nn.Linear(width, 1)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.fixture
def saved():
    Checkpoint("forecasting", PatchTST(32, 4), {}).save("model.ckpt")
    return torch.load("model.ckpt", weights_only=True)


def test_the_architecture_is_saved_under_its_public_name_with_every_argument(saved):
    network = saved["tsformer"]["network"]
    assert network["class_path"] == "tsformer.forecasting.PatchTST"
    assert network["init_args"].items() >= {"context": 32, "horizon": 4, "heads": 4}.items()


def test_a_callers_own_network_loads_only_when_its_class_is_passed():
    Checkpoint("test", CustomModule(5), {}).save("model.ckpt")
    with pytest.raises(InputError, match="pass it in `classes`"):
        Checkpoint.load("model.ckpt", "test")
    assert Checkpoint.load("model.ckpt", "test", (CustomModule,)).network.head.in_features == 5


@pytest.mark.parametrize("path", ["os.mkdir", "tsformer.cli.main", "tsformer_core.io.outputs.Path"])
def test_a_checkpoint_builds_nothing_but_networks(saved, path):
    saved["tsformer"]["network"] |= {"class_path": path, "init_args": {"path": "ran"}}
    torch.save(saved, "model.ckpt")
    with pytest.raises(InputError, match="not ours"):
        Checkpoint.load("model.ckpt", "forecasting")
    assert not Path("ran").exists()


def test_bad_checkpoints_get_a_clear_message(saved):
    Path("short").write_bytes(Path("model.ckpt").read_bytes()[:900])
    Path("text").write_text("date,sales")
    torch.save({"state_dict": {}}, "foreign")
    torch.save(MakesAFolder(), "code")
    torch.save(saved | {"tsformer": saved["tsformer"] | {"format": checkpoints.FORMAT + 1}}, "newer")
    causes = {"short": "cut short", "text": "not a tsformer", "foreign": "not a tsformer", "code": "not a tsformer"}
    for name, cause in (
        causes | {"newer": "upgrade", "absent": "No such file", "model.ckpt": "for forecasting"}
    ).items():
        with pytest.raises(InputError, match=cause):
            Checkpoint.load(name, "classification")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("format-*/*.ckpt")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_a_checkpoint_of_every_format_still_gives_the_answers_that_it_gave(path):
    """Each is a tiny random model, kept with its answers as they were when its format was current."""
    if path.stem in ("vit", "swin"):
        Image.fromarray((np.arange(40 * 48 * 3) * 7 % 256).astype(np.uint8).reshape(40, 48, 3)).save("image.png")
        actual = tsformer.classify(path, "image.png", top=3, precision="32-true")[["label", "probability"]]
    elif path.stem.startswith("text"):
        actual = pd.DataFrame({"text": [tsformer.generate(path, "The [MASK] dog [MASK]", max_tokens=8)]})
    else:
        actual = tsformer.forecast("sample:co2", 4, checkpoint=path).drop(columns="time")
    pd.testing.assert_frame_equal(actual, pd.read_csv(path.with_suffix(".csv")), check_dtype=False, rtol=1e-4)


def test_a_checkpoint_with_one_changed_tensor_byte_is_rejected(saved):
    contents = bytearray(Path("model.ckpt").read_bytes())
    contents[contents.index(saved["state_dict"]["network.head.weight"].numpy().tobytes())] ^= 1
    Path("model.ckpt").write_bytes(contents)
    with pytest.raises(InputError, match="is damaged"):
        Checkpoint.load("model.ckpt", "forecasting")
