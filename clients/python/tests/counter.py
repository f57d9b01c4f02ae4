"""A worker for the Rust suite. It notes each step in a file named after the lease."""

from leasehold import Lease, Worker


def count(lease: Lease) -> None:
    step = int(lease.last_checkpoint or 0)
    with open(lease.key, "a", buffering=1) as steps:
        while not lease.stop_requested:
            step += 1
            steps.write(f"{step} python {lease.token}\n")
            lease.wait(0.1)
    lease.checkpoint(str(step))


Worker(count, name="python").run()
