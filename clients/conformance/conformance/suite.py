"""Running every check under every condition."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from .adapter import Adapter, Unobserved
from .checks import RULES, Check
from .conditions import CONDITIONS
from .sidecar import ScriptedSidecar
from .trial import Broken, TooSlow, Trial

# In seconds. A check that misses its moment runs again with the next.
UNITS = (0.5, 1, 2, 4, 8)

Verdict = Literal["ok", "broken", "unobserved"]


@dataclass(frozen=True)
class Result:
    rule: int
    condition: str
    verdict: Verdict
    detail: str

    def __str__(self) -> str:
        return f"{self.verdict}: rule {self.rule}, under {self.condition}: {self.detail}"


def run(command: Sequence[str], units: Sequence[float] = UNITS) -> Iterator[Result]:
    """Stops after the first rule that does not pass, since later checks rely on it."""
    for rule, checks in RULES.items():
        cases = [(check, condition) for check in checks for condition in CONDITIONS]
        with ThreadPoolExecutor(len(cases)) as pool:
            running = [pool.submit(_judge, command, units, *case) for case in cases]
        results = [
            Result(rule, case[1], *it.result()) for case, it in zip(cases, running, strict=True)
        ]
        yield from results
        if any(result.verdict != "ok" for result in results):
            return


def _judge(
    command: Sequence[str], units: Sequence[float], check: Check, condition: str
) -> tuple[Verdict, str]:
    for unit in units:
        try:
            with ScriptedSidecar() as sidecar, closing(Adapter(command, sidecar.url)) as client:
                check(Trial(sidecar, client, unit), CONDITIONS[condition])
        except Broken as fault:
            return "broken", str(fault)
        except TooSlow as miss:
            last_miss = str(miss)
        except (Unobserved, OSError) as error:
            return "unobserved", str(error)
        else:
            return "ok", check.__name__.replace("_", " ")
    return "unobserved", last_miss
