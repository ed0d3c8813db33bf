import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from tsformer.cli import main

ROOT = Path(__file__).parents[1]

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # the workers already occupy every core
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported

settings.register_profile(
    "quick", max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=1000)
settings.load_profile("quick")


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _seed_and_change_directory(tmp_path, monkeypatch):
    import torch

    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capfd):
    """Runs the command in this process, which saves importing torch again."""

    def run(*arguments):
        capfd.readouterr()
        status = main(list(map(str, arguments)))
        return CommandResult(status, *capfd.readouterr())

    yield run
    for name in ("tsformer", "tsformer_vision", "tsformer_core"):
        logging.getLogger(name).handlers.clear()


@pytest.fixture
def process():
    """Runs Python in a process of its own."""

    def run(*arguments, **options):
        done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, timeout=300, **options)
        return CommandResult(done.returncode, done.stdout.decode(), done.stderr.decode())

    return run


@pytest.fixture
def small_hub(monkeypatch, tmp_path):
    """Tiny random models in place of every download."""
    import huggingface_hub
    import timm

    import synthetic

    def download(name, **_):
        return (synthetic.save_chronos if "chronos" in name else synthetic.save_llama)(tmp_path / name)

    def create_model(name, pretrained=False, create=timm.create_model, **options):
        is_download = pretrained and not name.startswith("local-dir:")
        return create(name, embed_dim=24, depth=2) if is_download else create(name, pretrained, **options)

    monkeypatch.setattr(timm, "create_model", create_model)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))


@pytest.fixture(scope="session")
def hub():
    """Gives a model's directory, or skips the test where it cannot be downloaded."""
    from tsformer_core.errors import InputError
    from tsformer_core.io.weights import download_snapshot

    def fetch(name):
        try:
            return download_snapshot(name, "*.json", "model.safetensors")
        except InputError as error:
            pytest.skip(str(error))

    return fetch


@pytest.fixture(scope="session")
def configs():
    return ROOT / "configs"


@pytest.fixture(scope="session")
def shared():
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return directory


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.fixture
def visit(browser):
    """Opens a page, and fails the test if its script raises or it asks for anything outside itself."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))

    def open_page(path):
        page.goto(Path(path).resolve().as_uri())
        return page

    yield open_page
    page.close()
    assert not faults
