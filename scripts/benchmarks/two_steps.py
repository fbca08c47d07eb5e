"""SAM beside lavaan's, and 2SLS beside our own ML, from small models to large."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations

import simstudy
from benchmarks.harness import Row, cpu_seconds, r_peer
from simstudy.core.allocation import reuse_memory
from simstudy.design.design import draw
from simstudy.execution.simulate import simulate

# Groups, latent variables, indicators, cases in a group.
SAM_SHAPES = [(1, 2, 6, 200), (1, 5, 30, 500), (1, 10, 60, 1000), (10, 2, 8, 200)]
TSLS_SHAPES = [(1, 10, p, 1000) for p in (30, 50, 100)] + [(g, 1, 6, 200) for g in (2, 50, 200)]
_BATCH = 64


def _design(
    groups: int, latent: int, p: int, n: int, regression: str, methods: dict[str, dict]
) -> simstudy.Design:
    """Correlated factors, with every free parameter that a method estimates as an estimand."""
    items = {f"f{k + 1}": [f"x{j + 1}" for j in range(k, p, latent)] for k in range(latent)}
    truth = [f"{f} =~ 0.7*{x}; {x} ~~ 0.51*{x}" for f, xs in items.items() for x in xs]
    truth += [f"{f} ~~ 1*{f}" for f in items]
    truth += [f"{f} ~~ 0.3*{h}" for f, h in combinations(items, 2)]
    model = [f"{f} =~ {' + '.join(xs)}" for f, xs in items.items()]
    return simstudy.Design(
        seed=1,
        replications=_BATCH,
        population={"groups": {f"g{g}": n for g in range(groups)}, "model": "\n".join(truth)},
        analysis={"model": "\n".join([*model, regression])},
        methods=methods,
    )


def _sam() -> Iterator[Row]:
    for groups, latent, p, n in SAM_SHAPES:
        lavaan = r_peer("lavaan_sam.R", groups, latent, p, n, 1)["seconds"]
        regression = "f1 ~ " + " + ".join(f"f{k}" for k in range(2, latent + 1))
        options = {"equal": ["loadings", "intercepts"] * (groups > 1)}
        design = _design(groups, latent, p, n, regression, {"sam": options})
        for reps, how in (1, "alone"), (_BATCH, "in a batch"):
            work = partial(simulate, design, design.conditions()[0], range(reps))
            case = f"SAM, {groups} × {n:,} cases, {p} indicators, {how}"  # noqa: RUF001
            yield Row(case, cpu_seconds(work) / reps, "lavaan sam()", lavaan, 10)


def _two_stage() -> Iterator[Row]:
    for groups, latent, p, n in TSLS_SHAPES:
        design = _design(groups, latent, p, n, "", {"ml": {}, "2sls": {}})
        for reps, how in (1, "alone"), (_BATCH, "in a batch"):
            sample = draw(design, design.conditions()[0], range(reps))
            ours, ml = (
                cpu_seconds(partial(design.built_methods[m], sample)) for m in ("2sls", "ml")
            )
            case = f"2SLS, {groups} × {n:,} cases, {p} indicators, {how}"  # noqa: RUF001
            yield Row(case, ours / reps, "simstudy ML", ml / reps, 1 / 3)


def _growth_with_groups() -> Row:
    def seconds(groups: int) -> float:
        design = _design(groups, 1, 6, 200, "", {"2sls": {}})
        sample = draw(design, design.conditions()[0], range(1))
        return cpu_seconds(partial(design.built_methods["2sls"], sample))

    reuse_memory()  # as a study does; otherwise page faults begin somewhere between the sizes
    case = "2SLS of 200 groups and 6 indicators, to be linear in the groups"
    return Row(case, seconds(200), "4 fits of 50 groups", 4 * seconds(50), 0.9)


def measure() -> Iterator[Row]:
    yield from _sam()
    yield _growth_with_groups()
    yield from _two_stage()
