"""Waiting for a condition instead of for a length of time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(condition: Callable[[], T | None], timeout: float = 30, what: str = "") -> T:
    """Poll `condition` and return its first truthy value, or raise TimeoutError."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s in vain for {what or condition}")
        time.sleep(pause)
        # Most conditions start a process, so a long wait must not take a core from the daemons.
        pause = min(pause * 1.3, 0.1)
    return value
