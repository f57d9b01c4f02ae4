"""Checkpoints each lease at a steady rate, and prints a line for all that happens. See `run`."""

import asyncio
import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from leasehold import AsyncLease, AsyncWorker, Lease, OwnSidecar, Unavailable, Worker

KIND, PROGRAM, STORE, LEASES, PERIOD = sys.argv[1:]


def pauses() -> Iterator[float]:
    due = time.monotonic() + random.uniform(0, float(PERIOD))
    while True:
        yield max(due - time.monotonic(), 0)
        due += float(PERIOD)


def say(line: str) -> None:
    print(f"{line}\n", end="", flush=True)


@contextmanager
def holding(lease: Lease | AsyncLease) -> Iterator[None]:
    say(f"granted {lease.key}")
    try:
        yield
    finally:
        if not lease.held:
            say(f"lost {lease.key}")


@contextmanager
def timed() -> Iterator[None]:
    began, outcome = time.monotonic(), "failed"
    try:
        yield
        outcome = "stored"
    except Unavailable:
        pass
    finally:
        say(f"{outcome} {(time.monotonic() - began) * 1000}")


def hold(lease: Lease) -> None:
    with holding(lease):
        for step, pause in enumerate(pauses()):
            if lease.wait(pause):
                return
            with timed():
                lease.checkpoint(str(step))


async def hold_async(lease: AsyncLease) -> None:
    with holding(lease):
        for step, pause in enumerate(pauses()):
            if await lease.wait(pause):
                return
            with timed():
                await lease.checkpoint(str(step))


with OwnSidecar(STORE, ["--shards", LEASES], program=PROGRAM) as sidecar:
    if KIND == "threads":
        Worker(hold, sidecar).run()
    else:
        asyncio.run(AsyncWorker(hold_async, sidecar).run())
