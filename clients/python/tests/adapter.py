"""The conformance suite's adapter for this client. Its argument is `threads` or `asyncio`."""

import asyncio
import sys
import threading

from leasehold import AsyncLease, AsyncWorker, Lease, Worker

leases: dict[str, Lease | AsyncLease] = {}


def hold(lease: Lease) -> None:
    leases[lease.key] = lease
    threading.Event().wait()


async def hold_async(lease: AsyncLease) -> None:
    leases[lease.key] = lease
    await asyncio.Event().wait()


run = {
    "threads": lambda: Worker(hold).run(),
    "asyncio": lambda: asyncio.run(AsyncWorker(hold_async).run()),
}
threading.Thread(target=run[sys.argv[1]], daemon=True).start()
for line in sys.stdin:
    lease = leases.get(line.strip())
    print("true" if lease and lease.held else "false", flush=True)
