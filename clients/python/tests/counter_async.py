"""A worker for the Rust suite. It notes each step in a file named after the lease."""

import asyncio

from leasehold import AsyncLease, AsyncWorker


def note(lease: AsyncLease, step: int) -> None:
    with open(lease.key, "a") as steps:
        steps.write(f"{step} asyncio {lease.token}\n")


async def count(lease: AsyncLease) -> None:
    step = int(lease.last_checkpoint or 0)
    while not lease.stop_requested:
        step += 1
        note(lease, step)
        await lease.wait(0.1)
    await lease.checkpoint(str(step))


asyncio.run(AsyncWorker(count, name="asyncio").run())
