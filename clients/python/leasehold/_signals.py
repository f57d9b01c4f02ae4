"""Stopping on SIGTERM and SIGINT."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

# `timeout` signals a process and then its group, and a launcher may pass on a terminal's Ctrl-C.
ECHO = 1.0


@contextmanager
def stop_on_signals(stop: Callable[[], None], *, share: bool) -> Iterator[None]:
    """The first signal calls `stop`. Another, more than a second later, has its usual effect.

    With `share`, a handler that the program had set gets every signal too. Outside the main
    thread this does nothing.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGTERM, signal.SIGINT] if in_main_thread else []
    usual = {int(number): signal.getsignal(number) or signal.SIG_DFL for number in numbers}
    usual_after: float | None = None

    def on_signal(number: int, frame: FrameType | None) -> None:
        nonlocal usual_after
        action = usual[number]
        if usual_after is None:
            usual_after = time.monotonic() + ECHO
            stop()
        is_usual = time.monotonic() > usual_after
        if callable(action):
            if is_usual or (share and not _is_default(action)):
                action(number, frame)
        elif is_usual:
            signal.signal(number, action)
            signal.raise_signal(number)

    for number in numbers:
        signal.signal(number, on_signal)
    try:
        yield
    finally:
        # A handler that was set since then stays, and may still pass signals on to this one.
        usual_after = 0
        for number in numbers:
            if signal.getsignal(number) is on_signal:
                signal.signal(number, usual[number])


def _is_default(action: object) -> bool:
    """Whether it is Python's handler of SIGINT, or the one that `asyncio.run` puts in its place."""
    module = getattr(getattr(action, "func", None), "__module__", None)
    return action is signal.default_int_handler or module == "asyncio.runners"
