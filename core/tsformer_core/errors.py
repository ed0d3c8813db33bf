"""Exceptions and warnings."""


class InputError(ValueError):
    """The input or the options are wrong. The message names the cause and the fix; commands exit with status 2."""


class SkippedSeriesWarning(UserWarning):
    """Some series are missing from a result. `skipped` maps the name of each to its cause."""

    def __init__(self, skipped: dict[str, str]) -> None:
        super().__init__(skipped)
        self.skipped = skipped

    def __str__(self) -> str:
        name, cause = next(iter(self.skipped.items()))
        return f"skipped {len(self.skipped):,} series, such as {name}, which has {cause}"


def require(condition: object, message: str) -> None:
    """Raise `InputError` with `message`, unless `condition` is true."""
    if not condition:
        raise InputError(message)


class Interrupted(BaseException):
    """Ctrl-C or SIGTERM ended a run. It is no KeyboardInterrupt, which Lightning would turn into an exit."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message, signal)
        self.message, self.signal = message, signal

    def __str__(self) -> str:
        return self.message


def is_out_of_memory(error: BaseException) -> bool:
    """torch has an exception of its own for a GPU, and only a message for the CPU."""
    messages = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(m in str(error) for m in messages)
    )
