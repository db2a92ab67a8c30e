"""Conditions that must hold, now or by a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(
    what: str, probe: Callable[[], T | None], timeout: float = 90, every: float = 0.05
) -> T:
    """Returns the first true value that `probe` gives."""
    deadline = time.monotonic() + timeout
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(every)
    return found


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise RuntimeError(problem)
