"""How the time and memory of every estimator and option grow, and where each is closest to R.

Each case runs along three axes, and exponents are in their order: variables, groups and cases.
A run is a child process with a time limit. R is then asked only where it could be close, and is
stopped once it has taken `LEAD` times as long.
`python -m benchmarks.growth [FAMILY...]` prints every run.
"""

import math
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from benchmarks._problems import LIMIT, Case, Problem, Run, Shape, ours, theirs
from benchmarks.harness import Row

LEAD = 2
BATCH, BATCH_SECONDS = 32, 0.3  # a batch is smaller where it would take longer


def _ordinal(name: str, job: str, options: dict[str, Any] = {}, **rest: Any) -> Case:  # noqa: B006
    return Case(name, job, {"use": "wls"} | options, "ordinal", **rest)


def _dif(strategy: str, items: str = "continuous", **rest: Any) -> Case:
    options = {"use": "dif", "strategy": strategy}
    options |= {} if strategy in ("backward", "alignment") else {"purify": False}
    return Case(f"{strategy}, {items}", strategy, options, items, fewest_groups=2, **rest)


def _least_squares(name: str, items: str, **rest: Any) -> Case:
    return Case(name, "sem", {"use": "wls", "estimator": name.lower()}, items, **rest)


_MML = {"use": "mml", "std_lv": True}
_IMPACT = {"impact": {"select": 0.25, "latent": "f0"}, "partial": ["x2~1"]}
# The slowest cases stop short of 100 variables and 200 groups, or this area would take 15 minutes.
_HALF: dict[str, Any] = {"most_variables": 50, "most_groups": 100}
_FIML = {"missing": "fiml"}
FAMILIES = {  # each is one row
    "ML": [
        Case("expected information", "sem", {}),
        Case("observed information", "sem", {"information": "observed"}),
        Case("standardised", "sem", {"estimands": ["std(f0=~x1)", "std(x1~~x1)"]}),
    ],
    "Robust ML": [Case(e, "sem", {"estimator": e.lower()}) for e in ("MLM", "MLMV", "MLR")],
    "FIML": [
        Case("plain", "sem", _FIML, missing=True),
        Case("with MLR", "sem", _FIML | {"estimator": "mlr"}, missing=True, most_variables=50),
    ],
    "Least squares, continuous": [
        *(_least_squares(name, "continuous") for name in ("ULS", "DWLS", "GLS", "WLSMV")),
        _least_squares("WLS", "continuous", most_variables=40),  # it needs n above its statistics
    ],
    "Least squares, ordinal": [
        *(_least_squares(name, "ordinal") for name in ("DWLS", "ULSMV", "WLSMV")),
        _least_squares("WLS", "ordinal", most_variables=30),
        _ordinal("pairwise", "sem", {"missing": "pairwise"}, missing=True),
    ],
    "MML": [
        _ordinal("one latent variable", "mirt", _MML, latents=1),
        Case("two latent variables", "mirt", _MML, "binary", latents=2),
    ],
    "2SLS": [
        Case(se, "instruments", {"use": "2sls", "se": se}) for se in ("groupwise", "pooled", "hc0")
    ],
    "Two steps": [
        Case("OLS on means", "means", {"use": "ols"}, has_criterion=True),
        Case("factor scores", "scores", {"use": "ols", "scores": "bartlett"}, has_criterion=True),
        Case("SAM", "sam", {"use": "sam"}, has_criterion=True),
    ],
    "Invariance": [
        Case("ML", "ladder", {}, fewest_groups=2),
        Case("MLMV", "ladder", {"estimator": "mlmv"}, fewest_groups=2, **_HALF),
        _ordinal("WLSMV", "ladder", fewest_groups=2, **_HALF),
    ],
    "Score tests": [
        Case("ML", "modindices", {}),
        Case("MLR", "modindices", {"estimator": "mlr"}),
        _ordinal("WLSMV", "modindices", most_variables=50),
    ],
    "Constraints": [
        Case("non-linear", "sem", {}, lines="f0 =~ a*x1 + b*x2; a*b == 1"),
        Case("bounds", "sem", {"bounds": "variances"}),
        Case("likelihood interval", "profile", {"interval": "likelihood", "estimands": ["f0=~x1"]}),
    ],
    "39 resamples": [
        Case("bootstrap", "bootstrap", {"interval": "percentile", "resamples": 39}),
        Case(
            "permutation", "permute", {"p_values": "permutation", "resamples": 39}, fewest_groups=2
        ),
    ],
    "Searches of `dif`": [
        _dif("backward"),
        _dif("backward", "ordinal", **_HALF),
        *(_dif(strategy, **_HALF) for strategy in ("wald", "lr")),
    ],
    "Alignment": [_dif("alignment"), _dif("alignment", "ordinal", **_HALF)],
    "Matching on scores": [_dif(strategy, "binary") for strategy in ("mh", "logistic")],
    "Impact, beside the fit alone": [
        Case("continuous", "sem", _IMPACT, fewest_groups=2, most_groups=50),
        _ordinal("ordinal", "sem", _IMPACT, fewest_groups=2, most_groups=12, most_variables=50),
    ],
    "`simstudy fit` on a file, less its imports": [
        Case("ML", "command", {}),
        _ordinal("WLSMV", "command", {"estimator": "wlsmv"}),
    ],
}
_PEERS = {
    "mirt": "mirt",
    "alignment": "lavaan and sirt",
    "mh": "mantelhaen.test",
    "logistic": "glm.fit",
}
_LEAST_MEGABYTES = 10  # less than this is noise


class Point(NamedTuple):
    case: Case
    shape: Shape
    how: str
    ours: Run
    theirs: Run  # a lower bound unless it finished

    @property
    def ratio(self) -> float:
        return self.theirs.seconds / self.ours.seconds


def _runs(problem: Problem, folder: Path) -> dict[str, Run]:
    """A batch is left out where it would have room for only one replication."""
    alone = ours(partial(problem.alone, folder))
    reps = min(BATCH, int(BATCH_SECONDS / alone.seconds))
    if problem.case.job == "command" or reps < 2:
        return {"alone": alone}
    return {"alone": alone, "in a batch": ours(partial(problem.batch, reps), reps)}


def points(case: Case, folder: Path) -> Iterator[Point]:
    """R takes no less at a larger shape, so one run of it may settle a whole axis."""
    for shape in case.smallest, Shape(21, 2, 400), Shape(6, case.most_groups // 3, 100):  # warms up
        Problem(case, shape).alone(folder)()
    Problem(case, case.smallest).batch(2)()
    least = theirs(Problem(case, case.smallest), folder, LIMIT)
    for how, run in _runs(Problem(case, case.smallest), folder).items():
        yield Point(case, case.smallest, how, run, least)
    for shapes in case.axes().values():
        known, runs = least, {shape: _runs(Problem(case, shape), folder) for shape in shapes}
        needed = LEAD * max(run.seconds for own in runs.values() for run in own.values())
        for shape, own in runs.items():
            if known.seconds < needed:
                known = theirs(Problem(case, shape), folder, needed)
            else:
                known = known._replace(finished=False)
            yield from (Point(case, shape, how, run, known) for how, run in own.items())


def _exponents(found: list[Point], measure: Callable[[Run], float]) -> str:
    """Along each axis, the largest of the cases'."""
    alone = {(p.case.name, p.shape): measure(p.ours) for p in found if p.how == "alone"}
    slopes = defaultdict(list)
    for case in {point.case.name: point.case for point in found}.values():
        for axis, (first, last) in case.axes().items():
            growth = alone[case.name, last] / alone[case.name, first]
            slopes[axis].append(math.log(growth) / math.log(math.prod(last) / math.prod(first)))
    return ", ".join(f"{max(each):.1f}" for each in slopes.values())


def summary(family: str, found: list[Point]) -> Row:
    """The point closest to R. The note has the largest time and memory, and the exponents."""
    closest = min(found, key=lambda point: point.ratio)
    longest = max((point.ours for point in found), key=lambda run: run.seconds)
    time_growth = _exponents(found, lambda run: run.seconds)
    memory_growth = _exponents(found, lambda run: max(run.megabytes, _LEAST_MEGABYTES))
    smallest = min(p.ratio for p in found if p.shape == p.case.smallest)
    note = (
        f"{smallest:.2g} at the smallest size; "
        f"{'up to' if longest.finished else 'stopped at'} {longest.seconds:.2g} s and "
        f"{max(point.ours.megabytes for point in found):,.0f} MB; "
        f"exponents of time {time_growth}, of memory {memory_growth}"
    )
    baseline = _PEERS.get(closest.case.job, "lavaan")
    baseline += "" if closest.theirs.finished else ", at least"
    name = f"{family}: {closest.case.name}, {closest.shape}, {closest.how}"
    return Row(name, closest.ours.seconds, baseline, closest.theirs.seconds, 1, note)


def _families(names: Iterable[str]) -> Iterator[tuple[str, Iterator[Point]]]:
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for name in names:
            yield name, (point for case in FAMILIES[name] for point in points(case, Path(folder)))


def measure() -> Iterator[Row]:
    return (summary(name, list(found)) for name, found in _families(FAMILIES))


def _print_points(names: Iterable[str]) -> None:
    for name, found in _families(names):
        for case, shape, how, run, r in found:
            ratio = f"{'' if r.finished else '>'}{r.seconds / run.seconds:.1f}"
            figures = f"{run.seconds:8.4f} s {run.megabytes:6.0f} MB {ratio:>7} times R"
            print(f"{f'{name}: {case.name}':45}{shape!s:36}{how:11}{figures}", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        _print_points(sys.argv[1:] or FAMILIES)
