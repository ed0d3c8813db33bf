"""Where an encoded image is stored: a file, or a member of an archive."""

import io
import os
import zipfile
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np

from tsformer_core.io.scratch import ScratchFile


@dataclass(frozen=True, slots=True)
class Member:
    """An image inside another file. It has the `open` and `name` of a `Path`, and prints as `ARCHIVE:NAME`."""

    archive: Path
    name: str

    def read_bytes(self) -> bytes:
        raise NotImplementedError

    def open(self, mode: str) -> IO[bytes]:
        return io.BytesIO(self.read_bytes())

    def __str__(self) -> str:
        return f"{self.archive}:{self.name}"


@dataclass(frozen=True, slots=True)
class TarMember(Member):
    offset: int
    size: int

    def read_bytes(self) -> bytes:
        with self.archive.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size)


@dataclass(frozen=True, slots=True)
class ZipMember(Member):
    MAX_BYTES = 2**30

    def read_bytes(self) -> bytes:
        archive = _open_zip(self.archive.absolute(), self.archive.stat().st_mtime_ns, os.getpid())
        if archive.getinfo(self.name).file_size > self.MAX_BYTES:
            raise OSError(0, f"it unpacks to more than {self.MAX_BYTES:,} bytes")
        try:
            return archive.read(self.name)
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
            raise OSError(0, "its zip entry is damaged, encrypted, or in an unsupported compression") from error


@dataclass(frozen=True, slots=True)
class ScratchMember(Member):
    """A copy in a temporary file, for a format that has no random access to single images, such as Parquet."""

    scratch: ScratchFile
    offset: int
    size: int

    def read_bytes(self) -> bytes:
        return self.scratch.view(np.uint8, self.offset, (self.size,)).tobytes() if self.size else b""


type Source = Path | Member


@lru_cache(4)
def _open_zip(path: Path, modification_time: int, process_id: int) -> zipfile.ZipFile:
    """`process_id` is in the cache key because forked workers would otherwise share one file offset."""
    return zipfile.ZipFile(path)


def get_virtual_path(source: Source) -> Path:
    """Return the path that `source` would have if its archive were a directory."""
    return source if isinstance(source, Path) else source.archive / source.name.replace("\\", "/").lstrip("/")
