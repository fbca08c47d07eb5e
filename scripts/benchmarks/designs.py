"""What expansion and random parameters add to a run."""

from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory

import simstudy
from benchmarks.harness import Row, cpu_seconds

METRIC = {"indices": ["cfi"], "compare": {"metric": {"equal": "loadings"}}}
SHAPES = [(4, 2, {}), (4, 2, METRIC), (12, 5, METRIC), (40, 2, {}), (6, 50, {})]


def _design(
    items: int, groups: int, options: dict, expanded: bool, random: bool
) -> simstudy.Design:
    """Five conditions of 1,000 replications."""
    loading = "l{i}" if random else "0.7"
    names = [f"x{i}" for i in range(1, items + 1)]
    population = {"standardized": True, "groups": {str(g): "n" for g in range(groups)}}
    if expanded:
        population["model"] = f"f =~ {loading}*x{{i}}  for i in 1:{items}"
        method = {"model": f"f =~ x{{1:{items}}}", "estimands": "f=~x{2:4}"}
    else:
        population["model"] = "f =~ " + " + ".join(f"0.7*{name}" for name in names)
        method = {"model": "f =~ " + " + ".join(names), "estimands": ["f=~x2", "f=~x3", "f=~x4"]}
    if random:
        population["random"] = {f"l{{1:{items}}}": "runif(0.6, 0.8)"}
    return simstudy.Design(
        seed=1,
        replications=1000,
        factors={"n": [200, 300, 400, 500, 600]},
        population=population,
        methods={"ml": method | options},
    )


def _run(*settings: object) -> None:
    with TemporaryDirectory() as folder:
        simstudy.run(_design(*settings), folder, workers=1, progress=False)


def measure() -> Iterator[Row]:
    for items, groups, options in SHAPES:
        plain, expanded, random = (
            cpu_seconds(partial(_run, items, groups, options, *kind), 2)
            for kind in ((False, False), (True, False), (True, True))
        )
        shape = f"{items} items, {groups} groups" + (", metric test and CFI" if options else "")
        yield Row(f"Expanded: {shape}", expanded, "written out", plain, 0.9)
        yield Row(f"Random loadings: {shape}", random, "fixed ones", expanded, 0.5)
