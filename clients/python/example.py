"""Counts on every lease that it is given. Run it twice, and the two share the leases.

leasehold sidecar --store sqlite:fleet.db --shards 4 &
python3 example.py
"""

from leasehold import Lease, Worker


def count(lease: Lease) -> None:
    done = int(lease.last_checkpoint or 0)
    while not lease.stop_requested:
        done += 1
        print(f"{lease.key} did step {done}\n", end="", flush=True)
        lease.checkpoint(str(done))
        lease.record_load(1)
        lease.wait(1)


if __name__ == "__main__":
    Worker(count).run()
