"""A small client that is its own adapter. Its argument names the one thing that it does wrong."""

import json
import math
import os
import sys
import threading
from http.client import HTTPConnection, HTTPException
from time import monotonic as now
from time import sleep

FLAW = sys.argv[1]
ADDRESS = os.environ["LEASEHOLD_SIDECAR_URL"].removeprefix("http://")

lock = threading.Lock()
leases = {}


class Lease:
    def __init__(self, key, deadline):
        self.key, self.deadline, self.limit = key, deadline, math.inf

    def is_held(self):
        return now() < min(self.deadline, self.limit)

    def extend(self, deadline):
        if self.is_held() or FLAW == "revives":
            self.deadline = deadline
        if FLAW == "extends-past-a-stop":
            self.limit = max(self.limit, deadline)


def post(path, content):
    connection = HTTPConnection(ADDRESS)
    connection.request("POST", path, json.dumps(content))
    response = connection.getresponse()
    return response.status, json.load(response)


def apply(answer, sent, terms):
    start = now() if FLAW == "counts-from-the-answer" else sent
    valid_for = terms["term_ms"] if FLAW == "takes-a-whole-term" else answer["valid_for_ms"]
    deadline = start + valid_for / 1000
    for event in answer["events"]:
        if event["type"] == "granted" and FLAW != "never-claims":
            leases[event["holding"]] = Lease(event["key"], deadline)
        elif event["type"] == "stop-requested":
            asked = now() if FLAW == "counts-a-stop-from-the-answer" else start
            leases[event["holding"]].limit = asked + event["within_ms"] / 1000
        elif event["type"] == "lost" and FLAW != "ignores-a-loss":
            leases.pop(event["holding"], None)
    for lease in leases.values():
        lease.extend(deadline)


def poll_until_409(terms):
    cursor = valid_for = 0
    while True:
        sent = now()
        try:
            status, answer = post(f"/v1/clients/{terms['client']}/poll", {"cursor": cursor})
        except (OSError, HTTPException):
            if FLAW == "extends-with-no-answer":
                for lease in leases.values():
                    lease.deadline = now() + valid_for / 1000
            sleep(0.1)
            continue
        if status == 409:
            return
        with lock:
            apply(answer, sent, terms)
        cursor, valid_for = answer["cursor"], answer["valid_for_ms"]


def work():
    while True:
        poll_until_409(post("/v1/clients", {})[1])
        if FLAW != "ignores-409":
            with lock:
                leases.clear()


threading.Thread(target=work, daemon=True).start()
for line in sys.stdin:
    with lock:
        held = any(it.key == line.strip() and it.is_held() for it in leases.values())
    print(json.dumps(held), flush=True)
