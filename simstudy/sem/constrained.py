"""Fit a model under its equality and inequality constraints, with any estimator's `Objective`."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status
from simstudy.core.expressions import parse
from simstudy.optimiser import Minimum, Slopes
from simstudy.optimiser.constrained import Constraints, Problem, binds
from simstudy.optimiser.program import Partition
from simstudy.optimiser.reduced import Reduced
from simstudy.sem.objective import Objective, slots
from simstudy.sem.quantities import Formula
from simstudy.sem.slopes import free_parameters
from simstudy.sem.table import Constraint, ParameterTable

_NUMBERS_AT_ONCE = 1_000_000
_MARGIN = 1e-9  # the room that inequalities must leave
_TRIES = 8
_RIDGE = 1e-10  # of the information's diagonal: it gives what is not identified a huge variance


def with_starts(table: ParameterTable, start: np.ndarray) -> np.ndarray:
    """`start`, with the values that the model gives by `start()`."""
    return np.where(np.isnan(table.starts), start, table.starts) if table.start_values else start


@lru_cache(maxsize=64)
def with_variance_bounds(table: ParameterTable) -> ParameterTable:
    """The same model, in which no free variance is negative."""
    variances = {
        p.free: p.name
        for p in reversed(table.parameters)
        if p.free >= 0 and p.op == "~~" and p.lhs == p.rhs and p.lhs not in table.covariates
    }
    bounds = [quantity_constraint(variances[free], False) for free in sorted(variances)]
    return replace(table, constraints=(*table.constraints, *bounds))


def quantity_constraint(name: str, is_equality: bool) -> Constraint:
    """That a quantity is 0, or else at least 0."""
    text = f"{name} {'==' if is_equality else '>'} 0"
    return Constraint(text, Formula(parse("x"), {"x": name}), is_equality)


@lru_cache(maxsize=64)
def constraints_of(table: ParameterTable, without: tuple[int, ...] = ()) -> Constraints:
    """The table's, but for those with the numbers `without`."""
    kept = np.setdiff1d(np.arange(len(table.constraints)), without).astype(int)
    names = tuple(name for i in kept for name in table.constraints[i].formula.reads)
    read = np.array(free_parameters(table, names), int)

    def at(theta: np.ndarray, _reps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, jacobian = table.constraint_values(theta)
        return values.take(kept, 1), jacobian.take(read, 2).take(kept, 1)

    return Constraints(at, read, table.is_equality[kept])


@lru_cache(maxsize=64)
def bounds_of(table: ParameterTable) -> dict[int, int]:
    """The inequalities on a single parameter that no other kind of constraint reads, with it."""
    reads = [free_parameters(table, tuple(c.formula.reads)) for c in table.constraints]
    single = {
        i: own[0] for i, own in enumerate(reads) if len(own) == 1 and not table.is_equality[i]
    }
    others = {free for i, own in enumerate(reads) if i not in single for free in own}
    return {i: free for i, free in single.items() if free not in others}


def joining(table: ParameterTable) -> Constraints:
    """The constraints that are not among `bounds_of`."""
    return constraints_of(table, tuple(bounds_of(table)))


@np.errstate(all="ignore")
def on_bounds(table: ParameterTable, theta: np.ndarray, information: np.ndarray) -> np.ndarray:
    """(reps, groups, slots): where one of `bounds_of` binds, as `Problem.reduced` judges that."""
    at, (numbers, free) = slots(table), np.array([*bounds_of(table).items()]).T
    values, jacobian = table.constraint_values(theta)
    sizes = np.zeros((len(theta), table.size + 1))  # unused slots go to the last
    for own, diagonal in zip(at, information.diagonal(0, 2, 3).swapaxes(0, 1), strict=True):
        sizes[:, own] += abs(diagonal)
    slopes, sizes = abs(jacobian[:, numbers, free]), np.where(sizes > 0, sizes, 1)[:, free]
    rep, bound = np.nonzero(
        binds(values[:, numbers], slopes / np.sqrt(sizes), slopes * abs(theta[:, free]))
    )
    is_held = np.zeros((len(theta), table.size + 1), bool)
    is_held[rep, free[bound]] = True
    return is_held[:, at]


def problem_of(
    objective: Objective,
    table: ParameterTable,
    constraints: Constraints,
    applies: np.ndarray | int,
) -> Problem:
    """`applies` says which constraints each replication has, or counts those that have all."""
    if isinstance(applies, int):
        applies = constraints.for_all(applies)
    partition = Partition.of(slots(table), np.arange(table.size), constraints.read)
    return Problem(partial(objective.at, table), partition, constraints, applies)


def batches(problem: Problem, reps: np.ndarray) -> list[np.ndarray]:
    """The positions in `reps`, in runs whose matrices take little memory."""
    (groups, slots), count = problem.partition.place.shape, len(problem.constraints.is_equality)
    each = groups * slots**2 + len(problem.partition.corner) ** 2 + count * problem.partition.size
    return np.array_split(
        np.arange(len(reps)), min(len(reps), 1 + len(reps) * each // _NUMBERS_AT_ONCE)
    )


@np.errstate(all="ignore")
def minimum(
    objective: Objective,
    table: ParameterTable,
    start: np.ndarray,
    wanted: tuple[int, ...],
    max_iterations: int,
) -> Minimum:
    """The fit from `start`, which need not meet the constraints.

    The covariance is the inverse information within the equalities and, as in lavaan, the
    inequalities that bind.
    """
    reps, k = len(start), len(wanted)
    problem = problem_of(objective, table, constraints_of(table), reps)
    arrays = np.empty(reps), np.empty((reps, k, k)), np.empty(reps, np.int8)
    result = Minimum(start.copy(), *arrays, *np.empty((2, reps, 0)))
    for at in batches(problem, np.arange(reps)):
        found = problem.minimum(start[at], at, max_iterations)
        reduced = problem.reduced(found.theta, at, objective.at(table, found.theta, at, True))
        result.theta[at], result.discrepancy[at] = found.theta, found.discrepancy
        is_singular = reduced.singular & (found.status == Status.OK)
        result.status[at] = np.where(is_singular, Status.SINGULAR, found.status)
        result.covariance[at] = reduced.inverse(wanted)
    return result


@np.errstate(all="ignore")
def reduced_at(table: ParameterTable, theta: np.ndarray, information: np.ndarray) -> Reduced:
    """The groups' `information` at a solution, within the `joining` constraints that bind."""
    constraints, reps = joining(table), len(theta)
    slopes = Slopes(np.zeros(reps), np.zeros(information.shape[:-1]), information)
    partition = Partition.of(slots(table), np.arange(table.size), constraints.read)
    problem = Problem(lambda *_: slopes, partition, constraints, constraints.for_all(reps))
    return problem.reduced(theta, np.arange(reps), slopes)


@np.errstate(all="ignore")
def feasible(objective: Objective, table: ParameterTable, theta: np.ndarray) -> np.ndarray:
    """A point (1, free) near `theta` that meets the constraints, or else `theta` itself."""
    if not table.constraints:
        return theta
    return _met(problem_of(objective, table, constraints_of(table), 1), theta)


def _with_ridge(slopes: Slopes, share: float) -> Slopes:
    eye = np.eye(slopes.information.shape[-1])
    return slopes._replace(information=slopes.information * (1 + share * eye))


def _met(problem: Problem, theta: np.ndarray) -> np.ndarray:
    """The ridge keeps the point typical: a + b == 0 could be met by shrinking a free scale to 0."""
    plain = problem.evaluate
    problem = replace(problem, evaluate=lambda *at: _with_ridge(plain(*at), 1.0))
    point, is_feasible = problem.approached(theta, np.arange(1), np.ones(problem.applies.shape))
    return point if is_feasible[0] else theta


@np.errstate(all="ignore")
def check_identified(objective: Objective, table: ParameterTable, theta: np.ndarray) -> None:
    """Raise unless the model is identified, given its equalities, near `theta` (1, free)."""
    # Inequalities play no part: on a bound, such as a variance of 0, less may be identified.
    one, at = np.arange(1), slots(table)
    inequalities = tuple(np.flatnonzero(~table.is_equality).tolist())
    problem = problem_of(objective, table, constraints_of(table, inequalities), 1)
    theta = _met(problem, theta)
    reduced = problem.reduced(theta, one, _with_ridge(objective.at(table, theta, one), _RIDGE))
    variances = reduced.variances()[0]
    sizes = np.bincount(at[at >= 0], reduced.sizes[0][at >= 0])
    is_lost = ~(variances * sizes < 0.001 / _RIDGE)
    if not is_lost.any() and reduced.singular[0]:
        is_lost = sizes == 0
    if is_lost.any():
        names = ", ".join(table.free_names[i] for i in np.flatnonzero(is_lost)[:8])
        raise InputError(
            f"the model is not identified, even with its constraints: no data could tell {names} "
            "apart from other parameters. Does each latent variable have a scale and an origin in "
            "every group?"
        )


@np.errstate(all="ignore")
def check_constraints(table: ParameterTable, theta: np.ndarray) -> None:
    """Raise if no point near `theta` meets the constraints, or if an equality adds nothing."""
    every = np.ones(len(table.constraints), bool)
    if (point := _solution(table, theta, every)) is None:
        needed = every.copy()
        for i in range(len(needed)):  # leave out each one that the contradiction does not need
            needed[i] = False
            needed[i] = _solution(table, theta, needed) is not None
        texts = _listed(table, np.flatnonzero(needed))
        if needed.sum() == 1:
            raise InputError(f"no values of the free parameters satisfy the constraint {texts}")
        raise InputError(f"the constraints {texts} contradict each other")
    equalities = np.flatnonzero(constraints_of(table).is_equality)
    slopes = table.constraint_values(point)[1][0, equalities]
    slopes /= np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-300)
    # Each diagonal element of R is what the earlier gradients leave of one.
    left = np.diagonal(np.linalg.qr(np.pad(slopes.T, [(0, len(slopes)), (0, 0)])).R)
    if not len(lost := np.flatnonzero(np.abs(left) < 1e-7)):
        return
    first = lost[0]
    weights = np.linalg.lstsq(slopes[:first].T, slopes[first])[0]
    others = _listed(table, equalities[:first][np.abs(weights) > 1e-6])
    cause = f"it follows from {others}" if others else "it restricts no free parameter"
    raise InputError(f"the constraint {_listed(table, equalities[[first]])} is redundant: {cause}")


def _solution(table: ParameterTable, theta: np.ndarray, applies: np.ndarray) -> np.ndarray | None:
    """A point that meets some of the constraints, whatever moments it implies, or else None."""
    own = constraints_of(table)

    def at(theta: np.ndarray, reps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, jacobian = own.at(theta, reps)
        return values - _MARGIN * ~own.is_equality * jacobian.any(axis=2), jacobian

    def evaluate(theta: np.ndarray, _reps: np.ndarray) -> Slopes:
        ones = np.ones((len(theta), table.size, 1))  # each parameter as a group of its own
        return Slopes(np.zeros(len(theta)), ones, ones[..., None])

    numbers = np.arange(table.size)
    partition = Partition.of(numbers[:, None], numbers, own.read)
    problem = Problem(evaluate, partition, own._replace(at=at), applies[None])
    rng = np.random.default_rng(0)
    for attempt in range(_TRIES):
        start = theta * rng.uniform(0.5, 1, theta.shape) + attempt * rng.normal(size=theta.shape)
        point, is_feasible = problem.approached(start, np.arange(1), np.ones((1, len(applies))))
        if is_feasible[0]:
            return point
    return None


def _listed(table: ParameterTable, numbers: np.ndarray) -> str:
    *others, last = [f"'{table.constraints[i].text}'" for i in numbers] or [""]
    return f"{', '.join(others)} and {last}" if others else last
