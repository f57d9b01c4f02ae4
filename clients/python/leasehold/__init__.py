"""Hold leases of a Leasehold fleet, through the sidecar that runs beside this process.

`Worker` runs a function in a thread for each lease, and `AsyncWorker` runs a task for each.
`Session` gives the events themselves. `Guard` admits a server's requests, and `Directory` finds a
key's holder. `OwnSidecar` starts a sidecar for this process.
"""

from ._core.attachment import Event
from ._core.errors import (
    LeaseholdError,
    Misdirected,
    NotHolder,
    Refused,
    SidecarExited,
    Unavailable,
)
from ._core.routes import Route, shard_of
from ._sidecar import OwnSidecar, Sidecar
from ._tasks.directory import AsyncDirectory
from ._tasks.guard import AsyncGuard
from ._tasks.lease import AsyncLease
from ._tasks.warm_up import AsyncWarmUp
from ._tasks.worker import AsyncWorker
from ._threads.directory import Directory
from ._threads.guard import Guard
from ._threads.lease import Lease
from ._threads.session import Session
from ._threads.warm_up import WarmUp
from ._threads.worker import Worker

__all__ = [
    "AsyncDirectory",
    "AsyncGuard",
    "AsyncLease",
    "AsyncWarmUp",
    "AsyncWorker",
    "Directory",
    "Event",
    "Guard",
    "Lease",
    "LeaseholdError",
    "Misdirected",
    "NotHolder",
    "OwnSidecar",
    "Refused",
    "Route",
    "Session",
    "Sidecar",
    "SidecarExited",
    "Unavailable",
    "WarmUp",
    "Worker",
    "shard_of",
]
