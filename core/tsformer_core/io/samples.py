"""Synthetic data sets, written on first use."""

import atexit
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path


@cache
def write_sample(write: Callable[[Path], Path]) -> str:
    """Return a temporary directory that `write` has filled. It lasts as long as this process."""
    directory = tempfile.mkdtemp(prefix="sample-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return str(write(Path(directory)))
