"""Serves moto on a loopback port, one request at a time.

Its own server runs requests side by side with no lock, so two conditional writes can both win.
"""

import sys
from collections.abc import Iterable
from threading import Lock
from wsgiref.types import StartResponse, WSGIEnvironment

from moto.moto_server.werkzeug_app import (
    DomainDispatcherApplication,
    create_backend_app,
)
from werkzeug.serving import run_simple

moto = DomainDispatcherApplication(create_backend_app)
turn = Lock()


def in_turn(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    with turn:
        reply: Iterable[bytes] = moto(environ, start_response)
        return reply


run_simple("127.0.0.1", int(sys.argv[1]), in_turn, threaded=True)
