"""Score tests and expected parameter changes, for any estimator with an `Objective`.

With s the slope of F along what is released and C its curvature, both after the free parameters
adjust, the expected change is -C^-1 s and the statistic s'C^-1 s. The robust statistic has the
covariance of s in place of C (Satorra's generalised score test).
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from simstudy.core.errors import InputError, located
from simstudy.core.estimates import Estimates, Status, Test
from simstudy.core.inference import wald_statistic
from simstudy.core.sample import Sample
from simstudy.optimiser.constrained import Problem
from simstudy.optimiser.program import Partition
from simstudy.optimiser.reduced import TESTABLE, Reduced, Releases
from simstudy.sem.constrained import constraints_of
from simstudy.sem.objective import Objective, places_of, slots
from simstudy.sem.releases import Release, absent, extended, fixed_rows, freed, named, tied_rows
from simstudy.sem.solved import Solved
from simstudy.sem.table import ParameterTable

if TYPE_CHECKING:
    from simstudy.sem.method import SemMethod

_FEWEST_AT_ONCE = 100


class Single(NamedTuple):
    """Tests on 1 df, each (reps, releases); NaN where the release would not be identified."""

    plain: np.ndarray
    robust: np.ndarray  # the same, unless the estimator is robust
    change: np.ndarray


class Joint(NamedTuple):
    plain: Test
    robust: Test
    adjusted: Test  # the plain one, adjusted in mean and variance if the estimator is robust
    changes: np.ndarray  # (reps, releases) NaN for those that would not be identified


class Scorer(NamedTuple):
    """The score tests of one release, or of any of its members, at a fit."""

    reduced: Reduced
    members: Releases

    @classmethod
    @np.errstate(all="ignore")
    def at(cls, objective: Objective, release: Release, theta: np.ndarray) -> "Scorer":
        larger = freed(Release(release.table, release.rows))
        constraints = constraints_of(release.table)
        at, reps = slots(larger.table), np.arange(len(theta))
        partition = Partition.of(at, larger.origin, constraints.read)
        applies = constraints.for_all(len(theta))
        problem = Problem(partial(objective.at, larger.table), partition, constraints, applies)
        point = larger.theta(theta)
        meat = objective.meat(larger.table, point)
        reduced = problem.reduced(theta, reps, problem.evaluate(point, reps), meat)
        numbers = [larger.table.parameters[row].free for row in release.rows]
        g, slot = places_of(larger.table, tuple(numbers))
        pushed = None
        if np.isin(numbers, constraints_of(larger.table).read).any():
            pushed = larger.table.constraint_values(point)[1].mT.take(numbers, 1)
        return cls(reduced, Releases(g, slot, np.array(release.constraints, int), pushed))

    def part(self, which: Sequence[int]) -> "Scorer":
        """For some of its members, by their positions. Rows come before constraints."""
        (g, slot, constraints, pushed), at = self.members, np.sort(which)
        rows, others = at[at < len(g)], at[at >= len(g)] - len(g)
        pushed = None if pushed is None else pushed.take(rows, 1)
        return Scorer(self.reduced, Releases(g[rows], slot[rows], constraints[others], pushed))

    @property
    def places(self) -> np.ndarray:
        """(rows,): the place in the corner of each row's parameter, if it is tied."""
        return self.reduced.partition.place[self.members.groups, self.members.slots]

    @np.errstate(all="ignore")
    def singly(self) -> Single:
        found = self.reduced.scores(self.members, jointly=False)
        is_testable = (found.curvature > TESTABLE * found.size) & ~self.reduced.singular[:, None]
        slope = np.where(is_testable, found.slope, np.nan)
        tied = np.flatnonzero(self.places >= 0)
        change = -slope / found.curvature
        change[:, tied] *= 1 + found.response[:, tied, self.places[tied]]
        robust = slope**2 / np.where(found.covariance > 0, found.covariance, np.nan)
        return Single(slope**2 / found.curvature, robust, change)

    @np.errstate(all="ignore")
    def jointly(self) -> Joint:
        """Members that the others imply add no degree of freedom."""
        found = self.reduced.scores(self.members, jointly=True)
        scale = np.where(found.size > 0, found.size**-0.5, 0)
        both, slope = scale[:, None] * scale[..., None], found.slope * scale
        curvature = found.curvature * both
        is_known = np.isfinite(curvature).all(axis=(1, 2)) & ~self.reduced.singular
        values, axes = np.linalg.eigh(np.where(is_known[:, None, None], curvature, 0))
        is_kept = values > TESTABLE
        df = is_kept.sum(axis=1, dtype=float)
        rotated = np.where(df[:, None] > 0, (slope[:, None] @ axes)[:, 0], np.nan)
        step = -rotated / np.where(is_kept, values, np.inf)
        plain = robust = adjusted = Test(-np.vecdot(rotated, step), df)
        if self.reduced.meat is not None:
            statistic = wald_statistic(slope, found.covariance * both, df, 0.0)
            robust = Test(np.where(df > 0, statistic, np.nan), df)
            roots = axes.mT @ (found.covariance * both) @ axes * is_kept[:, None]
            roots = roots / np.where(is_kept, values, np.inf)[..., None]
            adjusted = _satterthwaite(plain.statistic, roots)
        # A tied row changes by its own release, and by how every release moves its parameter.
        moves = np.tile(np.eye(slope.shape[1]), (len(slope), 1, 1))
        tied = np.flatnonzero(self.places >= 0)
        moves[:, tied] += found.response[:, :, self.places[tied]].mT
        moves = moves * scale[:, None] @ axes
        is_open = (np.abs(moves) * ~is_kept[:, None] > 1e-4 * scale[..., None]).any(axis=2)
        return Joint(
            plain, robust, adjusted, np.where(is_open, np.nan, np.vecdot(moves, step[:, None]))
        )


def _satterthwaite(statistic: np.ndarray, m: np.ndarray) -> Test:
    """For a sum T of chi-squares weighted by the roots of M: T tr(M) / tr(M^2), on matching df."""
    trace, square_trace = m.trace(0, 1, 2), np.vecdot(m, m.mT).sum(axis=1)
    return Test(statistic * trace / square_trace, trace**2 / square_trace)


def releases_of(method: "SemMethod", table: ParameterTable) -> dict[str, Release]:
    """What each of the method's `score` tests sets free. Raises unless they can be made."""
    releases = {}
    for test, names in method.score.items():
        with located(f"score.{test}"):
            releases[test] = release = named(table, names)
            for p in (release.table.parameters[row] for row in release.rows):
                if not method.can_add(table, *p[:3]):
                    raise InputError(f"this method could not estimate '{p.name}'")
            if len(release.names) == 1:
                _check_testable(method, release)
    return releases


def _check_testable(method: Any, release: Release) -> None:
    try:
        method.check_identified(freed(release).table)
    except InputError:
        raise InputError(
            f"the model would not be identified with '{release.names[0]}' set free, so there is "
            "nothing to test"
        ) from None


def change_names(test: str, release: Release) -> list[str]:
    """The estimands that are a test's expected changes."""
    names = release.names
    return [f"{test}.epc"] if len(names) == 1 else [f"{test}.epc({name})" for name in names]


def with_score_tests(
    estimates: Estimates, method: "SemMethod", solved: Solved, sample: Sample
) -> Estimates:
    """The `estimates`, followed by the method's `score` tests and their expected changes."""
    objective, columns, tests = _objective(method, solved, sample), {}, {}
    failed = np.where(solved.status > Status.IMPROPER, np.nan, 0)
    for test, names in method.score.items():
        release = named(solved.table, names)
        joint = Scorer.at(objective, release, solved.theta).jointly()
        tests[test] = joint.robust._replace(statistic=joint.robust.statistic + failed)
        for name, change in zip(change_names(test, release), joint.changes.T, strict=True):
            columns[f"estimate:{name}"] = change + failed
    estimates = replace(estimates, tests=estimates.tests | tests)
    return Estimates.from_columns(estimates.columns() | columns)


def modification_indices(
    method: "SemMethod", solved: Solved, sample: Sample
) -> list[dict[str, Any]]:
    """One data set's test of each fixed parameter, as lavaan's `modindices`.

    What would not be identified is left out. `mi` is the plain statistic, as there, and a robust
    estimator adds `mi_robust`.
    """
    objective, table = _objective(method, solved, sample), solved.table
    found: list[tuple[tuple[bool, int], dict[str, Any]]] = []
    for release in _candidates(method, table):
        scorer = Scorer.at(objective, release, solved.theta)
        single = np.array(scorer.singly())[:, 0].T.tolist()
        for row, (plain, robust, change) in zip(release.rows, single, strict=True):
            if not np.isnan(plain):
                p = release.table.parameters[row]
                entry = {"lhs": p.lhs, "op": p.op, "rhs": p.rhs, "group": sample.groups[p.group]}
                entry |= {"mi": plain, "epc": change}
                entry |= {} if scorer.reduced.meat is None else {"mi_robust": robust}
                found.append(((release.table is not table, p.group), entry))
    return [entry for _, entry in sorted(found, key=lambda pair: pair[0])]


def _candidates(method: "SemMethod", table: ParameterTable) -> Iterator[Release]:
    """The fixed rows, and then absent ones a few at a time, since only their diagonal is needed."""
    entries = len(table.positions)
    if rows := [r for r in fixed_rows(table) if method.can_add(table, *table.parameters[r][:3])]:
        yield Release(table, tuple(rows))
    formulas = [formula for formula in absent(table) if method.can_add(table, *formula)]
    # The work for each, (entries + width)^2 / width, is least where width = entries.
    width = max(entries, _FEWEST_AT_ONCE // table.groups)
    for first in range(0, len(formulas), width):
        wider = extended(table, formulas[first : first + width])
        yield Release(wider, tuple(wider.entries.rows[:, entries:].ravel().tolist()))


def equality_tests(method: "SemMethod", solved: Solved, sample: Sample) -> list[dict[str, Any]]:
    """One data set's tests of its equality constraints, as lavaan's `lavTestScore`.

    Each has a `constraint`, its `statistic` (robust if the estimator is), `df`, `p` and `epc`: the
    change in the parameter on the right if it were freed, or else in the left side less the
    right. A parameter with several constraints also has their joint test, without an `epc`.
    """
    table, found = solved.table, []
    equalities = tuple(i for i, c in enumerate(table.constraints) if c.is_equality)
    if not (release := Release(table, tuple(tied_rows(table)), equalities)).names:
        return []
    scorer = Scorer.at(_objective(method, solved, sample), release, solved.theta)
    single, names, families = scorer.singly(), release.names, defaultdict(list)
    for i, row in enumerate(release.rows):
        families[table.parameters[row].free].append(i)

    def alone(text: str, i: int) -> tuple[str, Test, float]:
        return text, Test(single.robust[:, i], np.ones(1)), float(single.change[0, i])

    for first, *later in families.values():
        found += [alone(f"{names[first]} == {names[i]}", i) for i in later]
        if len(later) > 1:
            text = f"{names[first]} == all {len(later)} others"
            found.append((text, scorer.part(later).jointly().robust, np.nan))
    found += [
        alone(table.constraints[c].text, i) for i, c in enumerate(equalities, len(release.rows))
    ]
    return [
        {"constraint": text, "statistic": float(test.statistic[0]), "df": int(test.df[0])}
        | {"p": float(test.p_value()[0]), "epc": change}
        for text, test, change in found
        if np.isfinite(test.statistic[0])
    ]


def _objective(method: "SemMethod", solved: Solved, sample: Sample) -> Objective:
    if (objective := method.objective(solved, sample)) is None:
        raise InputError("score tests need a method that minimises a discrepancy: ml, wls or mml")
    return objective
