"""The four ways in which the suite keeps a client from hearing of its lease.

Each lets time pass until `until`, and leaves a poll open. Until then the client is told nothing.
"""

from collections.abc import Callable
from time import monotonic as now

from .trial import Trial, sleep_until

Condition = Callable[[Trial, float], None]


def frozen_sidecar(trial: Trial, until: float) -> None:
    """No request of any kind is answered."""
    sleep_until(until)


def frozen_client(trial: Trial, until: float) -> None:
    """The client stays frozen until the check has an answer or a question waiting for it."""
    trial.client.freeze()
    sleep_until(until)


def lost_answers(trial: Trial, until: float) -> None:
    """Polls are closed with no answer, and the client sends others."""
    is_last = False
    while not is_last:
        is_last = now() + trial.unit >= until
        trial.poll.drop()
        trial.await_poll()
        trial.answer_calls()
    sleep_until(until)


def late_answers(trial: Trial, until: float) -> None:
    """The poll waits, while other requests are answered."""
    while now() < until:
        trial.answer_calls()
        sleep_until(min(now() + trial.unit / 10, until))


CONDITIONS: dict[str, Condition] = {
    "a frozen sidecar": frozen_sidecar,
    "a frozen client": frozen_client,
    "lost answers": lost_answers,
    "late answers": late_answers,
}
