"""Temporary disk storage for data that does not fit in memory."""

import os
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike


class ScratchFile:
    """A temporary file. A copy that is pickled into another process reads the same file, while the original lives.

    On Linux the file has no name, so even a killed process leaves nothing behind.
    """

    def __init__(self) -> None:
        if sys.platform == "linux":
            self.file: Any = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self.path = Path(f"/proc/{os.getpid()}/fd/{self.file.fileno()}")
            weakref.finalize(self, self.file.close)
        else:
            descriptor, name = tempfile.mkstemp()
            self.file, self.path = os.fdopen(descriptor, "r+b", buffering=0), Path(name)
            weakref.finalize(self, _delete_file, self.file, self.path)

    @property
    def readable(self) -> bool:
        return not isinstance(self.file, Path) or self.file.exists()

    def view(
        self, dtype: DTypeLike, offset: int = 0, shape: tuple[int, ...] | None = None, mode: Literal["r", "r+"] = "r"
    ) -> np.ndarray:
        """Map the file again for each use: pages that stay mapped count as this process's memory."""
        return np.memmap(self.file, dtype, mode, offset, shape)

    def __getstate__(self) -> dict[str, Any]:
        return {"file": self.path, "path": self.path}


def _delete_file(file: Any, path: Path) -> None:
    file.close()
    with suppress(OSError):  # Windows cannot delete a file that is still mapped
        path.unlink()
