"""Rendezvous hashing: a lease's place depends only on its key and the workers' names."""

import json
from collections import Counter
from hashlib import blake2b

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports.planner import Decision, Description, Move, Snapshot


def affinity(salt: str, key: str, worker: str) -> bytes:
    return blake2b(f"{salt}\n{key}\n{worker}".encode(), digest_size=8).digest()


def read_salt(settings: str) -> str:
    given = json.loads(settings)
    salt = given.pop("salt", "")
    if given or not isinstance(salt, str):
        raise Err("the only setting is `salt`, a string")
    return salt


class Planner(exports.Planner):
    def describe(self) -> Description:
        summary = "Gives each lease to the worker whose name hashes highest with its key"
        return Description("sticky-hash", "0.1.0", summary, json.dumps({"salt": ""}))

    def validate(self, settings: str) -> None:
        read_salt(settings)

    def plan(self, fleet: Snapshot) -> Decision:
        salt, budget, workers = read_salt(fleet.settings), fleet.budget, fleet.workers
        counts = Counter(lease.holder for lease in fleet.leases)
        required = {label.value for label in fleet.labels if label.name == "required-label"}
        needs = [
            {(label.name, label.value) for label in labels if label.name in required}
            for labels in fleet.label_sets
        ]
        has = [{(label.name, label.value) for label in worker.labels} for worker in workers]
        moves = []
        for index, lease in enumerate(fleet.leases):
            held = lease.holder is not None
            if not lease.movable or (held and budget == 0):
                continue
            with_room = (
                at
                for at, worker in enumerate(workers)
                if needs[lease.label_set] <= has[at]
                and (at == lease.holder or counts[at] < worker.max_leases)
            )
            to = max(
                with_room, key=lambda at: affinity(salt, lease.key, workers[at].name), default=None
            )
            if to is not None and to != lease.holder:
                moves.append(Move(lease=index, to=to, reason=0))
                counts[lease.holder] -= 1
                counts[to] += 1
                budget -= held
        return Decision(moves, reasons=["its key hashes to this worker"], state=b"")
