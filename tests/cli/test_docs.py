"""Every command, Python example and notebook of the docs, at a small size."""

import json
import os
import re
import runpy
import shlex
import shutil
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell
from matplotlib import pyplot

from tsformer.text.data.samples import generate_sentences
from tsformer_vision import Predictor, ViT
from tsformer_vision.data.shapes import draw_shapes

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHORT = "--trainer.max_epochs 1 --trainer.limit_train_batches 2 --trainer.limit_val_batches 1 --trainer.devices 1"
SMALL = {
    "fit": SHORT,
    "validate": SHORT,
    "test": f"{SHORT} --trainer.limit_test_batches 1",
    "finetune": "--epochs 1 --image-size 16",
    "generate": "--max-tokens 5",
}


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def list_commands(page):
    lines = (line.removeprefix("uv run ") for block in find_code_blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith(("tsformer ", "lightning "))]


def prepare_page(page):
    """Write the page's own example files, and return its own options that shrink each command."""
    if not find_spec(f"doc_examples.{page.stem}"):
        return {}
    module = import_module(f"doc_examples.{page.stem}")
    module.write_files()
    return getattr(module, "SMALL", {})


@pytest.fixture
def _example_files(small_hub):
    days, rng = pd.date_range("2020", periods=414), np.random.default_rng(0)
    sales = pd.DataFrame({"day": days, "sales": np.where(days < days[-14], rng.poisson(50, 414), np.nan)})
    for name in ("sales.csv", "newer.csv"):
        sales.assign(offer=rng.choice(["none", "flyer"], 414)).to_csv(name, index=False)
    pd.DataFrame({"day": days.repeat(2), "amount": 2.5}).to_csv("orders.csv", index=False)
    shutil.copytree(draw_shapes(Path("photos"), 4, 2, 1) / "test", "new-photos")
    shutil.copy("new-photos/circle/000.png", "photo.jpg")
    for name, column in (("train.de", 0), ("train.en", 1)):
        Path(name).write_text("\n".join(row[column] for row in generate_sentences("val")), "utf-8")
    network = ViT(3, 16, 8, 8, 1, 1)
    network.class_names = list("abc")
    Predictor(network).save("model.ckpt")
    yield
    pyplot.close("all")


@pytest.mark.parametrize("page", list(filter(list_commands, PAGES)), ids=lambda page: page.stem)
@pytest.mark.usefixtures("_example_files")
def test_the_commands_run(command, page):
    small_options = SMALL | prepare_page(page)
    for words in list_commands(page):
        done = command(*words, *small_options.get(words[0], "").split())
        assert done.status == 0, (words, done.err)


# test_export.py runs those of export.md, where nothing of ours may be imported.
@pytest.mark.parametrize(
    "page", [p for p in PAGES if find_code_blocks(p, "python") and p.stem != "export"], ids=lambda p: p.stem
)
@pytest.mark.usefixtures("_example_files")
def test_the_python_examples_run(page):
    names = {}
    prepare_page(page)
    for block in find_code_blocks(page, "python"):
        exec(block, names)
    assert len(next(names[name] for name in ("table", "labels", "text", "tokens") if name in names)) > 0


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_the_notebooks_run_and_draw(small_hub, monkeypatch, tmp_path, path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell puts its own there
    shell = InteractiveShell(ipython_dir=str(tmp_path))
    for cell in json.loads(path.read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            shell.run_cell("".join(cell["source"])).raise_error()
    assert shell.user_ns["figure"].axes
    pyplot.close("all")


def test_the_generated_pages_match_the_code():
    generator = runpy.run_path(ROOT / "docs" / "generate.py")
    for name, build_page in generator["PAGES"].items():
        expected = generator["HEADER"] + build_page()
        assert (ROOT / "docs" / name).read_text("utf-8") == expected, "run python docs/generate.py"


def test_the_manual_lists_every_recipe():
    recipes = {path.stem for path in (ROOT / "configs").glob("*.yaml")}
    assert recipes <= set(re.findall(r"`(\w+)`", (ROOT / "docs" / "configs.md").read_text("utf-8")))
