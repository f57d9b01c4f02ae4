"""Prints what a service sees. Its arguments: its kind, its name, the binary, a store, and flags."""

import asyncio
import sys

from leasehold import AsyncDirectory, AsyncWorker, Directory, OwnSidecar, Worker

KIND, NAME, PROGRAM, STORE, *FLAGS = sys.argv[1:]
ADDRESS = "127.0.0.1:1"


def say(line):
    print(f"{line}\n", end="", flush=True)


def hold(lease):
    say(f"granted {lease.prepared or 'cold'}")
    lease.checkpoint(NAME)
    lease.set_address(ADDRESS)
    say(f"found {Directory(sidecar).lookup(lease.key, wait=60).address}")
    say(f"watched {next(Directory(sidecar).watch())[0].key}")
    labels = {}
    while not lease.stop_requested:
        labels = lease.wait_for_labels(labels)
        say(f"plan {labels.get('plan')}")


async def hold_async(lease):
    say(f"granted {lease.prepared or 'cold'}")
    await lease.checkpoint(NAME)
    await lease.set_address(ADDRESS)
    say(f"found {(await AsyncDirectory(sidecar).lookup(lease.key, wait=60)).address}")
    say(f"watched {(await anext(AsyncDirectory(sidecar).watch()))[0].key}")
    labels = {}
    while not lease.stop_requested:
        labels = await lease.wait_for_labels(labels)
        say(f"plan {labels.get('plan')}")


def prepare(warm_up):
    return f"warm from {warm_up.last_checkpoint}"


async def prepare_async(warm_up):
    return prepare(warm_up)


with OwnSidecar(STORE, FLAGS, program=PROGRAM) as sidecar:
    say(f"url {sidecar.url}")
    if KIND == "threads":
        Worker(hold, sidecar, name=NAME, prepare=prepare).run()
    else:
        asyncio.run(AsyncWorker(hold_async, sidecar, name=NAME, prepare=prepare_async).run())
