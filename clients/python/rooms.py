"""A service that counts the visits to each room. Run it twice, and stop either: no visit is lost.

leasehold lease add --store sqlite:fleet.db lobby kitchen garden
leasehold sidecar --store sqlite:fleet.db &
leasehold route --store sqlite:fleet.db --key path:1 &
python3 rooms.py
curl -X POST 127.0.0.1:8000/rooms/lobby
"""

import threading
import time
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from leasehold import Guard, Lease, LeaseholdError, Misdirected, WarmUp, Worker


@dataclass
class Room:
    title: str
    visits: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


rooms: Guard[Room] = Guard()


def load(key: str) -> Room:
    """Stands for whatever makes a room slow to start, such as filling a cache."""
    time.sleep(2)
    return Room(title=key.upper())


def prepare(warm_up: WarmUp) -> Room:
    return load(warm_up.key)


def hold(lease: Lease) -> None:
    room = lease.prepared or load(lease.key)
    # The giver has counted on since the warm-up.
    room.visits = int(lease.last_checkpoint or 0)
    rooms.serve(lease, room)


class Visits(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        key, token = self.headers["Leasehold-Key"], self.headers["Leasehold-Token"]
        try:
            with rooms.admit(key, token) as (lease, room), room.lock:
                lease.checkpoint(str(room.visits + 1))
                room.visits += 1
                status, text = HTTPStatus.OK, f"{room.title} has had {room.visits} visits."
        except Misdirected as error:
            status, text = HTTPStatus.MISDIRECTED_REQUEST, str(error)
        except LeaseholdError as error:
            status, text = HTTPStatus.INTERNAL_SERVER_ERROR, str(error)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(f"{text}\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        """A line for each request would drown the rest."""


class Server(ThreadingHTTPServer):
    # The router sends all that it has held at once.
    request_queue_size = 1024


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Visits)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    Worker(hold, prepare=prepare, address=f"http://127.0.0.1:{server.server_port}").run()
