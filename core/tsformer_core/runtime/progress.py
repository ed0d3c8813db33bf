"""Progress bars, on standard error."""

import sys
from typing import Any

from tqdm import tqdm


def create_progress_bar(label: str, total: float, enabled: bool = True) -> Any:
    """A bar with the remaining time. It appears after a delay, and is refreshed every 30 seconds in a log file."""
    is_terminal = sys.stderr.isatty()
    return tqdm(
        desc=label,
        total=total,
        disable=not enabled,
        delay=1 if is_terminal else 30,
        mininterval=0.2 if is_terminal else 30,
        maxinterval=60,
        smoothing=0.05,
        leave=not is_terminal,
        bar_format="{desc} {percentage:3.0f}% |{bar:30}| {remaining} left{postfix}",
    )
