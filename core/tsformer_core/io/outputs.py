"""Output files that are written atomically, and never over an input."""

import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tsformer_core.errors import InputError, require

PathLike = str | os.PathLike[str]

STANDARD_OUTPUT = "-"
STALE_SECONDS = 7 * 24 * 3600  # longer than any job that streams its output


def validate_outputs(*outputs: PathLike | None, inputs: Iterable[object] = ()) -> None:
    """Raise `InputError` if an output cannot be written, or is the same file as an input or another output.

    `inputs` may hold any number of paths, and `-` for standard input. Other objects are ignored. They are read only if
    an output already exists.
    """
    paths = [Path(output) for output in outputs if output is not None]
    files = [path for path in paths if not _is_device(path)]
    conflict = "is also an input or another output: choose another name"
    for index, path in enumerate(files):
        require(not path.is_dir(), f"{path} is a directory: name a file to write")
        require(path.resolve() not in [other.resolve() for other in files[:index]], f"{path} {conflict}")
    existing = {file_id: path for path in files if (file_id := _get_file_id(path))}
    for source in inputs if existing else ():
        if (file_id := _get_file_id(source)) in existing:
            raise InputError(f"{existing[file_id]} {conflict}")
    for path in files:
        with _name_file_in_errors(path, InputError), _create_temporary_directory(path.resolve().parent):
            if path.exists():
                path.open("rb+").close()


def create_output_directory(directory: PathLike) -> None:
    """Create `directory`, and raise `InputError` if it cannot be written."""
    with _name_file_in_errors(directory, InputError):
        Path(directory).mkdir(parents=True, exist_ok=True)
        with _create_temporary_directory(Path(directory)):
            pass


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block ends without an error. An `OSError` names `path`."""
    with _name_file_in_errors(path, OSError):
        if _is_device(Path(path)):
            yield Path(path)
            return
        target = Path(path).resolve()
        # A rename is atomic only within one file system, so the temporary file is beside the target.
        with _create_temporary_directory(target.parent) as directory:
            temporary_path = directory / target.name
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            temporary_path.replace(target)


@contextmanager
def _create_temporary_directory(parent: Path) -> Iterator[Path]:
    """On Windows, `tempfile` retries a denied directory two billion times. This makes one attempt."""
    for stale in parent.glob(".writing-" + "[0-9a-f]" * 12):  # left by a killed process
        with suppress(OSError):
            if time.time() - stale.stat().st_mtime > STALE_SECONDS:
                shutil.rmtree(stale)
    directory = parent / f".writing-{uuid.uuid4().hex[:12]}"
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _name_file_in_errors(path: PathLike, error_type: type[Exception]) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise error_type(f"cannot write {path}: {os.strerror(error.errno) if error.errno else error}") from error


def _get_file_id(source: object) -> tuple[int, int] | None:
    """Return the device and inode of a path or of standard input, or None if `source` is no existing file."""
    if not isinstance(source, str | os.PathLike):
        return None
    try:
        status = os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).expanduser().stat()
    except (OSError, ValueError, RuntimeError):
        return None
    return status.st_dev, status.st_ino


def _is_device(path: Path) -> bool:
    """A pipe or `/dev/null` must be written to, not replaced."""
    return path.is_char_device() or path.is_fifo()
