"""SIGTERM and SIGINT, sent to programs of their own."""

import os
import signal
import subprocess
import sys
import time

from support import SidecarCase

from conformance.sidecar import PATIENCE

THREADS = "Worker(print).run()"
TASKS = "asyncio.run(AsyncWorker(print).run())"
SLOW_SIGNAL = """
worker = Worker(print)
signal.signal(signal.SIGUSR1, lambda *_: (time.sleep(0.3), worker.stop()))
worker.run()
"""
SERVICE = """
async def main():
    told = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, told.set)
    own = signal.getsignal(signal.SIGTERM)
    await asyncio.gather(told.wait(), AsyncWorker(print).run())
    assert signal.getsignal(signal.SIGTERM) is own

asyncio.run(main())
"""


class SignalTest(SidecarCase):
    def start(self, program):
        source = f"import asyncio, signal, time\nfrom leasehold import *\n{program}"
        environment = {**os.environ, "LEASEHOLD_SIDECAR_URL": self.server.url}
        process = subprocess.Popen([sys.executable, "-c", source], env=environment)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        self.attach()
        return process

    def test_either_signal_hands_over(self):
        for program in [THREADS, TASKS]:
            for number in [signal.SIGTERM, signal.SIGINT]:
                process = self.start(program)
                process.send_signal(number)
                self.see_off()
                self.assertEqual(process.wait(PATIENCE), 0)

    def test_a_later_signal_has_its_usual_effect(self):
        for program in [THREADS, TASKS]:
            process = self.start(program)
            process.terminate()
            self.call("/v1/clients/c", 202)
            time.sleep(1.1)
            process.terminate()
            self.assertEqual(process.wait(PATIENCE), -signal.SIGTERM)

    def test_a_signal_that_is_slow_to_handle_does_not_hang_the_worker(self):
        process = self.start(SLOW_SIGNAL)
        process.send_signal(signal.SIGUSR1)
        self.see_off()
        self.assertEqual(process.wait(PATIENCE), 0)

    def test_a_service_keeps_its_own_handler(self):
        process = self.start(SERVICE)
        process.terminate()
        self.see_off()
        self.assertEqual(process.wait(PATIENCE), 0)

    def test_signals_can_be_left_alone(self):
        process = self.start(TASKS.replace("run()", "run(handle_signals=False)"))
        process.terminate()
        self.assertEqual(process.wait(PATIENCE), -signal.SIGTERM)
