"""The suite must fail a client that breaks a rule, and name that rule."""

import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conformance.conditions import CONDITIONS
from conformance.suite import run

CLIENT = [sys.executable, str(Path(__file__).with_name("flawed_client.py"))]
EVERY_CONDITION = set(CONDITIONS)
FLAWS = {
    "counts-from-the-answer": (1, EVERY_CONDITION),
    "takes-a-whole-term": (2, EVERY_CONDITION),
    "ignores-a-loss": (2, EVERY_CONDITION),
    "extends-with-no-answer": (2, {"lost answers"}),
    "extends-past-a-stop": (3, EVERY_CONDITION),
    "counts-a-stop-from-the-answer": (3, EVERY_CONDITION),
    "revives": (4, EVERY_CONDITION),
    "ignores-409": (5, EVERY_CONDITION),
}


class SuiteTest(unittest.TestCase):
    def test_it_passes_a_sound_client_and_names_the_rule_that_each_flaw_breaks(self):
        flaws = ["none", *FLAWS]
        with ThreadPoolExecutor(3) as pool:
            results = dict(
                zip(flaws, pool.map(lambda it: [*run([*CLIENT, it])], flaws), strict=True)
            )

        self.assertEqual(
            {(it.verdict, it.rule, it.condition) for it in results["none"]},
            {("ok", rule, condition) for rule in range(1, 6) for condition in CONDITIONS},
        )
        for flaw, (rule, conditions) in FLAWS.items():
            with self.subTest(flaw):
                failures = [it for it in results[flaw] if it.verdict != "ok"]
                self.assertEqual(
                    {(it.verdict, it.rule, it.condition) for it in failures},
                    {("broken", rule, condition) for condition in conditions},
                )

    def test_a_client_that_never_claims_a_lease_does_not_pass(self):
        results = run([*CLIENT, "never-claims"], units=[0.1])
        self.assertEqual({it.verdict for it in results}, {"unobserved"})

    def test_an_adapter_that_exits_does_not_pass_and_its_message_is_shown(self):
        results = run([sys.executable, "-c", "raise SystemExit('no such module')"])
        self.assertEqual(
            {(it.verdict, it.detail) for it in results},
            {("unobserved", "the adapter exited with status 1: no such module")},
        )
