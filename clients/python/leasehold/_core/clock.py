"""This process's own clock, and the time that the sidecar has given by it."""

import sys
import time


def now() -> float:
    """A clock that runs on while the machine sleeps."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    if sys.platform == "darwin":
        return time.clock_gettime(time.CLOCK_MONOTONIC)
    return time.monotonic()


class Term:
    """A deadline that many leases share, so that one write extends them all.

    It needs no lock: whoever sees it pass sets a flag that nothing clears.
    """

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self._over = False

    def is_over(self) -> bool:
        if now() >= self.deadline:
            self._over = True
        return self._over

    def extend(self, deadline: float) -> None:
        if not self.is_over():
            self.deadline = deadline
