"""Logs what Python can see of the machine, or tries the network if its settings say so."""

import json
import os
import socket
import sys
import time

from wit_world import exports
from wit_world.exports.planner import Decision, Description, Snapshot


def can_read(path: str) -> bool:
    try:
        with open(path, "rb"):
            return True
    except OSError:
        return False


class Planner(exports.Planner):
    def describe(self) -> Description:
        return Description("prying", "0", "Looks around", "{}")

    def validate(self, settings: str) -> None:
        pass

    def plan(self, fleet: Snapshot) -> Decision:
        settings = json.loads(fleet.settings)
        if "port" in settings:
            socket.socket().connect(("127.0.0.1", settings["port"]))
        if "file" in settings:
            print(f"file={can_read(settings['file'])}")
            print(f"environment={os.environ.get('LEASEHOLD_STORE')}")
            print(f"time={time.time()}")
            print(f"random={os.urandom(4).hex()}")
            sys.stdout.flush()
        return Decision([], [], b"")
