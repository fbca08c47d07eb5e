"""The strategies that fit the model: backward search, and score, Wald and LR tests."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from simstudy.core.estimates import Status, Test
from simstudy.item_bias.partial import (
    Fits,
    Partial,
    added_misfit,
    scaled_difference,
    wald,
)
from simstudy.item_bias.strategy import Findings, Task, adjusted, significance


def score(task: Task) -> Findings:
    """One score test of each unit, in the model where all are equal."""
    partial = Partial.of(task.units, task.sample)
    tests = partial.score_tests(partial.start, np.arange(len(task.sample)))
    status = _checked(task, tests, partial.start.held, partial.start.status)
    return with_solution(task, task.decided(tests, status), partial)


def backward(task: Task) -> Findings:
    """Free the unit with the smallest score-test p and refit, until none is significant.

    The units that are free already take the first ranks of the adjustment. A unit's test is that
    of the step at which it was freed, or else of the last.
    """
    units, partial = task.units, Partial.of(task.units, task.sample)
    fits, live = partial.start, np.arange(len(task.sample))
    statistic, df, p, corrected, step = np.full((5, *fits.held.shape), np.nan)
    lacks_anchors = np.zeros(len(live), bool)
    while len(live := fits.succeeded(live)):
        every, held = partial.score_tests(fits, live), fits.held[live]
        tests = Test(every.statistic[live], every.df[live])
        tests = tests._replace(p=tests.p_value())
        fits.status[live] = _checked(task, tests, held, fits.status[live])
        now = adjusted(np.where(held, tests.p_value(), 0), task.options.adjust)
        for whole, part in zip((statistic, df, p, corrected), (*tests, now), strict=True):
            whole[live] = np.where(held, part, whole[live])
        worst, at = significance(tests).argmax(axis=1), np.arange(len(live))
        goes_on = held[at, worst] & (now[at, worst] < task.options.alpha)
        held[at, worst] = False
        lacks_anchors[live] = goes_on & ~units.are_anchored(held)
        goes_on &= ~lacks_anchors[live]
        live, worst, then = live[goes_on], worst[goes_on], fits.held.copy()
        then[live, worst] = False
        step[live, worst] = (~then[live]).sum(axis=1)
        fits = partial.refit(fits, then, live)
    solved = partial.solution(fits, task.names)
    flagged = (corrected < task.options.alpha) & (solved.status <= Status.IMPROPER)[:, None]
    tests = Test(statistic, df, p)
    return Findings(tests, corrected, flagged, solved.status, solved, lacks_anchors, {"step": step})


def wald_tests(task: Task) -> Findings:
    """Test each unit's differences between groups, where only the other anchors are equal."""

    def statistic(partial: Partial, base: Fits, reps: np.ndarray) -> Callable[[int], np.ndarray]:
        shared = partial.differences(base, reps)

        def of_unit(u: int) -> np.ndarray:
            values, _, covariance = shared(u)
            if (is_anchor := base.held[reps, u]).any():
                larger = _switched(partial, base, u, reps[is_anchor])
                own = partial.differences(larger, reps[is_anchor])(u)
                lost = np.where(larger.status[reps[is_anchor], None] > Status.IMPROPER, np.nan, 0)
                values[is_anchor], covariance[is_anchor] = own[0] + lost, own[2]
            return wald(values, covariance)

        return of_unit

    return _against_anchors(task, statistic)


def likelihood_ratio_tests(task: Task) -> Findings:
    """Compare the fits in which each unit is and is not equal, beside the other anchors."""

    def statistic(partial: Partial, base: Fits, reps: np.ndarray) -> Callable[[int], np.ndarray]:
        def of_unit(u: int) -> np.ndarray:
            other, is_anchor = _switched(partial, base, u, reps), base.held[:, u]
            smaller, larger = _chosen(is_anchor, base, other), _chosen(is_anchor, other, base)
            added = added_misfit(smaller.discrepancy[reps], larger.discrepancy[reps])
            added[other.status[reps] > Status.IMPROPER] = np.nan
            if not partial.is_robust:
                return added
            return scaled_difference(added, *partial.differences(larger, reps)(u)[1:])

        return of_unit

    return _against_anchors(task, statistic)


def _against_anchors(
    task: Task, statistic: Callable[[Partial, Fits, np.ndarray], Callable[[int], np.ndarray]]
) -> Findings:
    """`statistic` takes the fit in which the anchors are equal, and then a unit's number."""
    units, partial = task.units, Partial.of(task.units, task.sample).rescued(task.sample)

    def tester(anchors: np.ndarray, reps: np.ndarray) -> tuple[Test, np.ndarray, dict]:
        base, tests = partial.refit(partial.start, anchors, reps), partial.no_tests()
        if len(live := base.succeeded(reps)):
            of_unit = statistic(partial, base, live)
            for u in np.flatnonzero(units.is_tested).tolist():
                tests.statistic[live, u], tests.df[:, u] = of_unit(u), sum(units.unit_of_tie == u)
        tests = Test(tests.statistic[reps], tests.df[reps])
        return (
            tests,
            _checked(task, tests, units.is_tested, base.status[reps], Status.NOT_CONVERGED),
            {},
        )

    return with_solution(task, task.against_anchors(tester), partial)


def _switched(partial: Partial, fits: Fits, unit: int, reps: np.ndarray) -> Fits:
    """The fits in which one unit is freed if it was held, and held if it was free.

    Each starts from a smaller model's, since a start that breaks its ties can lead far astray.
    """
    start = _chosen(fits.held[:, unit], fits, partial.start)
    return partial.refit(start, fits.held ^ (np.arange(len(partial.units)) == unit), reps)


def _chosen(condition: np.ndarray, first: Fits, second: Fits) -> Fits:
    return Fits(*(np.where(condition, a.T, b.T).T for a, b in zip(first, second, strict=True)))


def _checked(
    task: Task, tests: Test, due: np.ndarray, status: np.ndarray, fault: Status = Status.SINGULAR
) -> np.ndarray:
    """A replication fails if a unit that is `due` has no test, lest that pass for no bias."""
    is_lacking = (np.isnan(tests.statistic) & due & task.units.is_tested).any(axis=1)
    return np.where(is_lacking & (status <= Status.IMPROPER), np.int8(fault), status)


def with_solution(task: Task, found: Findings, partial: Partial | None = None) -> Findings:
    """With the model in which the flagged units are free.

    Where that leaves too few anchors, the least significant of them stay equal.
    """
    units, partial = task.units, partial or Partial.of(task.units, task.sample).rescued(task.sample)
    held, reps = ~found.flagged, np.arange(len(task.sample))
    lacks_anchors = ~units.are_anchored(held)
    for link in units.links:
        for _ in range(0 if link.is_anchored else 2):
            strength = np.where(link.members & ~held, significance(found.test), np.inf)
            weakest = strength.argmin(axis=1)
            short = reps[(held & link.members).sum(axis=1) < 2]
            held[short, weakest[short]] = True
    start = partial.start._replace(status=np.maximum(partial.start.status, found.status))
    fits = partial.refit(start, held, reps[(held != start.held).any(axis=1)])
    solved = partial.solution(fits, task.names)
    return replace(found, status=solved.status, solved=solved, lacks_anchors=lacks_anchors)
