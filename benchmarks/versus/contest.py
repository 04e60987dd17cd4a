"""Run one case.

Every peer is checked and timed briefly. The fastest few, the leaders, are then timed at length in rounds that
alternate with sparsec, so that a noisy spell on the machine does not favour either side.
"""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from cases import Case
from inputs import Inputs
from libraries import rounding, to_host
from measure import check, measure
from model import Problem, Run, Timing
from product import Sparsec

ROUNDS = 2
LEADERS = 3  # How many of the fastest peers are timed against sparsec.
NOISE = 2.5  # A noisy spell can double a time, so a peer within this factor of the best gets a second chance.


@dataclass(frozen=True)
class Options:
    """The settings that all cases of a run share. `sparsec` is `None` if only the peers are timed."""

    sparsec: Sparsec | None
    threads: int
    vary: int  # The seed of --vary, or 0 for the nominal sizes.
    libraries: frozenset[str]  # The peer libraries that were loaded.
    prefixes: tuple[str, ...]  # Only peers whose names start with one of these are run.

    @property
    def targets(self) -> tuple[str, ...]:
        """The targets of sparsec that compete: none if only the peers do."""
        return self.sparsec.targets if self.sparsec else ()


@dataclass
class Outcome:
    """What one case measured. A target has a time or an error, unless the whole case has an `error`."""

    case: Case
    peers: dict[str, Timing] = field(default_factory=dict)
    peer_errors: dict[str, str] = field(default_factory=dict)
    targets: dict[str, Timing] = field(default_factory=dict)
    target_errors: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    wall_s: float = 0.0

    @property
    def ranking(self) -> list[str]:
        """The peers, fastest first."""
        return sorted(self.peers, key=lambda name: self.peers[name].min_ms)

    @property
    def contenders(self) -> list[str]:
        """The peers within a factor of `NOISE` of the best, fastest first."""
        return [name for name in self.ranking if self.peers[name].min_ms <= NOISE * self.peers[self.ranking[0]].min_ms]

    def ratio(self, target: str) -> float | None:
        """The best peer's time over this target's, or `None` if the target failed."""
        timing = self.targets.get(target)
        return self.peers[self.ranking[0]].min_ms / timing.min_ms if timing else None

    def misses_goal(self, target: str) -> bool:
        """Whether this target failed, or has a ratio below the case's goal."""
        ratio = self.ratio(target)
        return ratio is None or ratio < self.case.goal


def describe(error: Exception) -> str:
    """An exception on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def faster(old: Timing | None, new: Timing) -> Timing:
    """The timing with the faster best call."""
    return old if old and old.min_ms <= new.min_ms else new


def wait_for_idle_threads(options: Options) -> None:
    """Sleep until the worker threads of whatever was timed last have stopped spinning."""
    if options.threads > 1:
        time.sleep(0.04)


def time_peers(calls: dict[str, Run], seconds: float, count: int, options: Options, outcome: Outcome) -> None:
    """Time these peers, keeping each one's best timing so far."""
    for name, call in calls.items():
        wait_for_idle_threads(options)
        outcome.peers[name] = faster(outcome.peers.get(name), measure(call, seconds, count))


def time_targets(time_target: Callable[[str], Timing], options: Options, outcome: Outcome) -> None:
    """Time the targets that have not failed yet, keeping each one's best timing so far."""
    for target in options.targets:
        if target in outcome.target_errors:
            continue
        wait_for_idle_threads(options)
        try:
            outcome.targets[target] = faster(outcome.targets.get(target), time_target(target))
        except Exception as error:  # noqa: BLE001  One broken target must not hide the others.
            outcome.targets.pop(target, None)
            outcome.target_errors[target] = describe(error)


def screen_peers(problem: Problem, options: Options, outcome: Outcome) -> dict[str, Run]:
    """Set up, check and briefly time each peer; return the calls of the `LEADERS` fastest contenders."""
    calls: dict[str, Run] = {}
    for name, peer in problem.peers.items():
        if name.split("/")[0] not in options.libraries or not name.startswith(options.prefixes):
            continue
        try:
            calls[name] = peer()
            result = calls[name]()
            check(to_host(result, problem.reference), problem.reference, rounding(result))
            time_peers({name: calls[name]}, 0.05, 1, options, outcome)
        except Exception as error:  # noqa: BLE001  One broken peer must not hide the others.
            outcome.peer_errors[name] = describe(error)
    time_peers({name: calls[name] for name in outcome.contenders}, 0.05, 1, options, outcome)
    return {name: calls[name] for name in outcome.contenders[:LEADERS]}


def compete(problem: Problem, folder: Path, options: Options, outcome: Outcome) -> None:
    """Fill in `outcome`, keeping each contestant's best round."""
    leaders = screen_peers(problem, options, outcome)
    if not leaders:
        raise RuntimeError("no peer ran")
    time_target = options.sparsec.prepare(problem, folder) if options.sparsec else None
    for _ in range(ROUNDS):
        time_peers(leaders, 0.25, 3, options, outcome)
        if time_target:
            time_targets(time_target, options, outcome)


def run(case: Case, options: Options) -> Outcome:
    """Build and run a case. Whatever goes wrong ends up in the outcome."""
    outcome, start = Outcome(case), time.perf_counter()
    with tempfile.TemporaryDirectory(prefix="versus-") as name:
        folder = Path(name)
        try:
            compete(case.build(Inputs(case.name, options.vary, folder)), folder, options, outcome)
        except Exception as error:  # noqa: BLE001  One broken case must not end the run.
            outcome.targets, outcome.error = {}, describe(error)
    outcome.wall_s = time.perf_counter() - start
    return outcome
