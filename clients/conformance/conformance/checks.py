"""The checks of the five rules in docs/clients.md. Each runs under every condition."""

from collections.abc import Callable
from time import monotonic as now

from .adapter import Unobserved
from .conditions import Condition
from .trial import GRANT, HOLDING, Trial, sleep_until

Check = Callable[[Trial, Condition], None]


def time_counts_from_the_sending_of_the_poll(trial: Trial, condition: Condition) -> None:
    condition(trial, now() + trial.unit)
    sleep_until(trial.poll.received_at + trial.unit)
    answered_at, deadline = now(), now() + 2 * trial.unit
    valid_for = deadline - trial.poll.received_at
    trial.answer(valid_for, GRANT)
    trial.client.thaw()
    trial.see_held(deadline)
    sleep_until(deadline)
    fault = "it counted valid_for_ms from after the poll was sent"
    trial.forbid_claim(fault, would_last_until=answered_at + valid_for)


def a_lease_ends_after_valid_for_ms(trial: Trial, condition: Condition) -> None:
    term_ends = trial.poll.received_at + trial.term
    deadline = trial.grant(2 * trial.unit)
    trial.require_before(deadline - trial.unit)
    condition(trial, deadline)
    fault = "it held a lease past valid_for_ms, with no further answer"
    trial.forbid_claim(fault, would_last_until=min(deadline + trial.unit, term_ends))


def a_lost_event_ends_a_lease(trial: Trial, condition: Condition) -> None:
    term_ends = trial.poll.received_at + trial.term
    trial.grant(trial.term)
    condition(trial, now() + trial.unit)
    trial.answer(trial.term, {"type": "lost", "holding": HOLDING, "reason": "it was taken"})
    trial.client.thaw()
    trial.await_poll()
    trial.forbid_claim("it held a lease after acknowledging its loss", would_last_until=term_ends)


def no_answer_extends_a_lease_past_within_ms(trial: Trial, condition: Condition) -> None:
    term_ends = trial.poll.received_at + trial.term
    trial.grant(trial.term)
    # The request comes late, so that counting from its arrival shows too.
    sleep_until(trial.poll.received_at + trial.unit)
    answered_at, limit = now(), now() + 2 * trial.unit
    within_ms = int((limit - trial.poll.received_at) * 1000)
    trial.answer(trial.term, {"type": "stop-requested", "holding": HOLDING, "within_ms": within_ms})
    trial.await_poll()
    trial.answer(trial.term)
    trial.await_poll()
    trial.see_held(limit)
    trial.require_before(limit)
    condition(trial, limit)
    fault = "it held a lease past the within_ms of a request to stop"
    trial.forbid_claim(fault, would_last_until=min(answered_at + within_ms / 1000, term_ends))


def a_lease_that_ran_out_stays_lost(trial: Trial, condition: Condition) -> None:
    deadline = trial.grant(2 * trial.unit)
    trial.require_before(deadline - trial.unit)
    # No question is asked meanwhile, since one could make the client notice the time.
    condition(trial, deadline)
    term_ends = trial.poll.received_at + trial.term
    trial.answer(trial.term)
    trial.client.thaw()
    trial.await_poll(or_attachment=True)
    fault = "it let an answer extend a lease whose time had passed"
    trial.forbid_claim(fault, would_last_until=term_ends)


def a_409_ends_every_lease(trial: Trial, condition: Condition) -> None:
    term_ends = trial.poll.received_at + trial.term
    trial.grant(trial.term)
    condition(trial, now() + trial.unit)
    trial.poll.refuse(409, "this client is not attached")
    trial.client.thaw()
    trial.await_request()
    trial.require_before(term_ends)
    if not trial.has_attached_again():
        raise Unobserved("the client polled on after a 409, and did not attach again")
    trial.forbid_claim("it held a lease after a poll got 409", would_last_until=term_ends)


# A client that breaks one rule also fails the checks of those that follow it here.
RULES: dict[int, list[Check]] = {
    2: [a_lease_ends_after_valid_for_ms, a_lost_event_ends_a_lease],
    1: [time_counts_from_the_sending_of_the_poll],
    3: [no_answer_extends_a_lease_past_within_ms],
    4: [a_lease_that_ran_out_stays_lost],
    5: [a_409_ends_every_lease],
}
