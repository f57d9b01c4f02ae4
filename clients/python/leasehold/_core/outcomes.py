"""What the sidecar and the log are told of a handler or a warm-up that has ended."""

import logging

from .errors import NotHolder, describe
from .lease import BaseLease
from .warm_up import BaseWarmUp

STILL_RUNNING = "the handler of an earlier holding has not returned"
WORKER_ENDED = "the worker has ended"

log = logging.getLogger("leasehold")


def handler_returned(lease: BaseLease) -> str:
    """The error to release the lease with, which is empty if there is none."""
    return "" if lease.stop_requested else "the handler returned without being asked"


def handler_raised(lease: BaseLease, error: BaseException) -> str:
    if isinstance(error, NotHolder):
        return str(error)
    log.error("the handler of %r failed", lease.key, exc_info=error)
    return describe(error)


def warm_up_raised(warm_up: BaseWarmUp, error: BaseException) -> str:
    log.error("the warm-up of %r failed", warm_up.key, exc_info=error)
    return describe(error)
