"""Present outcomes as a text table, as Markdown or as JSON."""

import statistics
from dataclasses import asdict, dataclass
from typing import Any, TextIO

from contest import Options, Outcome

FAILED_RATIO = 0.01  # The ratio of a failed case, so that breaking a slow case cannot raise the geomean.
PEER_COLUMNS = "{:30} {:28} {:>9}"
TARGET_COLUMNS = " {:>13} {:>10} {:>6}"


def geomean(outcomes: list[Outcome], target: str) -> float:
    """The geometric mean of a target's ratios."""
    return statistics.geometric_mean(outcome.ratio(target) or FAILED_RATIO for outcome in outcomes)


def count_missed_goals(outcomes: list[Outcome], target: str) -> int:
    """In how many cases a target missed the goal."""
    return sum(outcome.misses_goal(target) for outcome in outcomes)


def ms(value: float | None) -> str:
    """A time, to about three digits."""
    return "-" if value is None else f"{value:.{3 if value < 1 else 2 if value < 10 else 1}f}"


def peer_cells(outcome: Outcome) -> list[tuple[str, str]]:
    """Each peer and its time, fastest first; dashes if none ran."""
    return [(peer, ms(outcome.peers[peer].min_ms)) for peer in outcome.ranking] or [("-", "-")]


def target_cells(outcome: Outcome, target: str) -> tuple[str, str, str]:
    """A target's time, compile time and ratio; dashes if it failed."""
    timing = outcome.targets.get(target)
    return (ms(timing.min_ms), ms(timing.compile_ms), f"{outcome.ratio(target):.2f}") if timing else ("-", "-", "-")


def conditions(options: Options, versions: dict[str, str]) -> str:
    """What a reader needs in order to repeat the run."""
    peers = ", ".join(f"{name} {version}" for name, version in versions.items())
    return f"threads {options.threads}, vary {options.vary}; peers: {peers}"


@dataclass(frozen=True)
class Table:
    """Prints each row as soon as it is known."""

    stream: TextIO
    options: Options

    def write(self, line: str) -> None:
        """Print one line."""
        print(line.rstrip(), file=self.stream, flush=True)

    def begin(self, versions: dict[str, str], missing: list[str]) -> None:
        """Print the conditions of the run, the missing peers, and the table's header."""
        self.write(conditions(self.options, versions))
        if missing:
            self.write(f"MISSING peers: {', '.join(missing)}. A ratio against fewer peers flatters sparsec.")
        ours = "".join(TARGET_COLUMNS.format(f"{target} ms", "compile ms", "ratio") for target in self.options.targets)
        self.write(PEER_COLUMNS.format("case", "best peer", "peer ms") + (f"{ours}  goal" if ours else "  the others"))

    def row(self, outcome: Outcome) -> None:
        """Print one case, followed by whatever failed in it."""
        best, *others = peer_cells(outcome)
        line = PEER_COLUMNS.format(outcome.case.name, *best)
        if targets := self.options.targets:
            line += "".join(TARGET_COLUMNS.format(*target_cells(outcome, target)) for target in targets)
            short = ", ".join(filter(outcome.misses_goal, targets))
            self.write(f"{line} {outcome.case.goal:5.2f}  {f'SHORT {short}' if short else 'ok'}")
        else:
            self.write(f"{line}  {', '.join(map(' '.join, others))}")
        if outcome.error:
            self.write(f"  FAILED case: {outcome.error}")
        for kind, errors in (("target", outcome.target_errors), ("peer", outcome.peer_errors)):
            for name, error in errors.items():
                self.write(f"  FAILED {kind} {name}: {error}")

    def end(self, outcomes: list[Outcome]) -> None:
        """Print a summary for each target."""
        if not self.options.targets:
            self.write(f"peers only, {len(outcomes)} cases")
        for target in self.options.targets:
            mean, short = geomean(outcomes, target), count_missed_goals(outcomes, target)
            self.write(f"{target}: geomean {mean:.2f} over {len(outcomes)} cases, {short} short of goal")


def as_markdown(outcomes: list[Outcome], options: Options, versions: dict[str, str]) -> str:
    """A Markdown table with a row for each case, and the conditions under which it was measured."""
    header = ["Case", "Best peer", "Peer ms"]
    rows = [[f"`{outcome.case.name}`", *peer_cells(outcome)[0]] for outcome in outcomes]
    summary = ["Geometric mean", "", ""]
    for target in options.targets:
        header += [f"`{target}` ms", f"`{target}` ratio"]
        summary += ["", f"{geomean(outcomes, target):.2f}"]
        for row, outcome in zip(rows, outcomes, strict=True):
            time, _, ratio = target_cells(outcome, target)
            row += [time, ratio]
    alignment = ["---", "---"] + ["--:"] * (len(header) - 2)
    table = [header, alignment, *rows] + ([summary] if options.targets else [])
    return "".join(f"| {' | '.join(row)} |\n" for row in table) + f"\nMeasured with {conditions(options, versions)}.\n"


def target_json(outcome: Outcome, target: str) -> dict[str, Any]:
    """Everything known about one target in one case."""
    timing = outcome.targets.get(target)
    return {
        "timing": asdict(timing) if timing else None,
        "ratio": outcome.ratio(target),
        "short": outcome.misses_goal(target),
        "error": outcome.target_errors.get(target),
    }


def case_json(outcome: Outcome, options: Options) -> dict[str, Any]:
    """Everything known about one case."""
    return {
        "name": outcome.case.name,
        "family": outcome.case.family,
        "goal": outcome.case.goal,
        "error": outcome.error,
        "targets": {target: target_json(outcome, target) for target in options.targets},
        "best_peer": next(iter(outcome.ranking), None),
        "peers": {name: {"min_ms": t.min_ms, "median_ms": t.median_ms} for name, t in outcome.peers.items()},
        "peer_errors": outcome.peer_errors,
        "wall_s": outcome.wall_s,
    }


def as_json(outcomes: list[Outcome], options: Options, versions: dict[str, str], missing: list[str]) -> dict[str, Any]:
    """Everything known about a run."""
    return {
        "threads": options.threads,
        "vary": options.vary,
        "versions": versions,
        "missing": missing,
        "cases": [case_json(outcome, options) for outcome in outcomes],
        "targets": {
            target: {"geomean": geomean(outcomes, target), "short": count_missed_goals(outcomes, target)}
            for target in options.targets
        },
    }
