"""The installed packages against the real binary. clients/install.sh copies and runs this."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from pathlib import Path

from leasehold import Refused, Session, Sidecar

HERE = Path(__file__).resolve().parent
PATIENCE = 120
STORE = "sqlite:fleet.db"


class Program:
    def __init__(self, command, folder):
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={**os.environ, "PYTHONUNBUFFERED": "1"},
            start_new_session=True,
        )
        self.output = ""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.stdout:
            for line in self.process.stdout:
                self.output += line

    def printed(self, pattern):
        until = time.monotonic() + PATIENCE
        while True:
            may_print = self._reader.is_alive() and time.monotonic() < until
            if found := re.search(pattern, self.output):
                return found
            assert may_print, f"no {pattern!r} in:\n{self.output}"
            time.sleep(0.05)

    def ended(self):
        """Its sidecar shares its output, so the end of that shows that both have gone."""
        self._reader.join(PATIENCE)
        assert not self._reader.is_alive(), f"it or its sidecar still runs:\n{self.output}"
        return self.process.wait()


class EveryClient:
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(dir=HERE))

    def start(self, command):
        program = Program(command, self.folder)
        self.addCleanup(program.process.wait)
        self.addCleanup(program.process.kill)
        return program

    def serve(self, name="a", program="leasehold", store=STORE, flags=("--shards", "1")):
        return self.start([*self.service, name, program, store, *flags])

    def operate(self, *arguments):
        command = ["leasehold", *arguments, "--store", STORE]
        return subprocess.run(command, cwd=self.folder, check=True, capture_output=True).stdout

    def test_the_first_program_hands_over_on_ctrl_c_and_resumes(self):
        first = self.start(self.first_program)
        for shard in range(4):
            first.printed(f"shard-{shard} did step 2")
        os.killpg(first.process.pid, signal.SIGINT)
        self.assertEqual(first.ended(), 0, first.output)
        self.assertNotIn("lost", first.output)

        reached = max(map(int, re.findall(r"shard-0 did step (\d+)", first.output)))
        second = self.start(self.first_program)
        self.assertEqual(int(second.printed(r"shard-0 did step (\d+)")[1]), reached + 1)
        second.process.kill()
        self.assertEqual(second.ended(), -signal.SIGKILL)

    def test_routes_labels_and_a_warm_handoff(self):
        giver = self.serve("giver")
        giver.printed(r"granted cold(?s:.*)found http://127.0.0.1:1\n(?s:.*)watched shard-0")
        self.operate("lease", "label", "shard-0", "plan=gold")
        giver.printed("plan gold")
        self.assertEqual(giver.output.count("granted "), 1, giver.output)

        receiver = self.serve("receiver")
        receiver.printed("joined the fleet")
        self.operate("lease", "pin", "shard-0", "receiver")
        self.assertEqual(receiver.printed("granted (.*)")[1], "warm from giver")
        giver.process.terminate()
        self.assertEqual(giver.ended(), 0, giver.output)

    def test_its_sidecar_needs_a_token_and_its_death_is_an_error(self):
        launcher = self.folder / "launcher"
        launcher.write_text(f'#!/bin/sh\necho $$ >pid\nexec "{shutil.which("leasehold")}" "$@"\n')
        launcher.chmod(0o700)
        service = self.serve(program=launcher)
        service.printed("watched")
        with self.assertRaisesRegex(Refused, "needs its token"):
            Session(Sidecar(service.printed("url (.*)")[1]))
        os.kill(int((self.folder / "pid").read_text()), signal.SIGKILL)
        self.assertEqual(service.ended(), 1)
        self.assertRegex(service.output, "SidecarExited: .* got (signal 9|SIGKILL)")

    def test_a_sidecar_that_cannot_start_is_an_error(self):
        (self.folder / "text.db").write_text("This is not a database. " * 100)
        for settings, message in [
            ({"program": "./absent"}, "SidecarExited: cannot start .* on the PATH"),
            ({"flags": ["--sharts", "1"]}, "--sharts(?s:.*)SidecarExited: .* with status 2"),
            ({"store": "sqlite:text.db"}, "text.db(?s:.*)SidecarExited: .* with status"),
        ]:
            service = self.serve(**settings)
            self.assertEqual(service.ended(), 1)
            self.assertRegex(service.output, message)


class Threads(EveryClient, unittest.TestCase):
    first_program = (sys.executable, HERE / "count.py")
    service = (sys.executable, HERE / "service.py", "threads")


class Asyncio(EveryClient, unittest.TestCase):
    first_program = (sys.executable, HERE / "count_async.py")
    service = (sys.executable, HERE / "service.py", "asyncio")


class Node(EveryClient, unittest.TestCase):
    first_program = ("node", HERE / "count.mjs")
    service = ("node", HERE / "service.mjs")
