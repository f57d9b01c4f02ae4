"""Hold leases of a Leasehold fleet, through the sidecar that runs beside this process.

`Worker` runs a function in a thread for each lease. `Session` gives the events themselves.
"""

from ._http import LeaseholdError, NotHolder, Refused, Sidecar, Unavailable
from ._lease import Lease
from ._session import Event, Session
from ._worker import Worker

__all__ = [
    "Event",
    "Lease",
    "LeaseholdError",
    "NotHolder",
    "Refused",
    "Session",
    "Sidecar",
    "Unavailable",
    "Worker",
]
