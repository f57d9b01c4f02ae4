"""Hold leases of a Leasehold fleet, through the sidecar that runs beside this process.

`Worker` runs a function in a thread for each lease. `Session` gives the events themselves.
`Guard` admits a server's requests, and `Directory` finds a key's holder.
"""

from ._directory import Directory, Route, shard_of
from ._guard import Guard, Misdirected
from ._http import LeaseholdError, NotHolder, Refused, Sidecar, Unavailable
from ._lease import Lease
from ._session import Event, Session
from ._warm_up import WarmUp
from ._worker import Worker

__all__ = [
    "Directory",
    "Event",
    "Guard",
    "Lease",
    "LeaseholdError",
    "Misdirected",
    "NotHolder",
    "Refused",
    "Route",
    "Session",
    "Sidecar",
    "Unavailable",
    "WarmUp",
    "Worker",
    "shard_of",
]
