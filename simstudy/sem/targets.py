"""What a structural equation method aims at in one population, from a fit to its exact moments."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from xxhash import xxh3_128

from simstudy.core.errors import InputError
from simstudy.core.interfaces import Estimand, Generator
from simstudy.core.sample import Moments, Sample
from simstudy.sem.impact.truth import true_values
from simstudy.sem.population.model import SemGenerator
from simstudy.sem.population.random import RandomGenerator, RandomSample
from simstudy.sem.quantities import evaluated
from simstudy.sem.ram import Ram
from simstudy.sem.releases import freed
from simstudy.sem.table import ParameterTable
from simstudy.sem.truth import Truth
from simstudy.sem.truth.batch import kinds_of, truths
from simstudy.sem.truth.constraints import constraints
from simstudy.sem.truth.signs import leading_loadings, orientation_weights

if TYPE_CHECKING:
    from simstudy.sem.method import SemMethod

_CASES = 1e6
NO_MISFIT = 1e-4  # a statistic on that many cases: correlations are fitted to within 1e-5
_CLEAR_SIGN = 4  # standard errors
_KINDS_TRIED = 8
_REMEMBERED = 4096

_Found = TypeVar("_Found")


class Targets(NamedTuple):
    estimands: dict[str, Estimand]  # with the tests
    rows: np.ndarray = np.zeros(0)  # the true value of each of the table's rows
    weights: np.ndarray = np.zeros(0)  # see `signs.orientation_weights`
    leads: dict[str, float] = {}  # see `signs.leading_loadings`


def by_population(
    find: Callable[["SemMethod", SemGenerator], _Found],
) -> Callable[["SemMethod", SemGenerator], _Found]:
    """Conditions that differ only in their sizes, shapes or missing values share the result."""
    found: dict[bytes, _Found] = {}

    @wraps(find)
    def remembered(method: "SemMethod", generator: SemGenerator) -> _Found:
        ram = generator.ram
        asks_impact = method.table(len(generator.groups)).impact is not None
        described = [type(method), vars(method), sorted(method.foreign_items(generator))]
        described += [ram.layout, generator.cuts, generator.varied, generator.error]
        described += [sorted(generator.guessing), generator.is_shaped and asks_impact]
        digest = xxh3_128(repr(described).encode())
        digest.update(ram.paths.tobytes() + ram.residuals.tobytes())
        if (key := digest.digest()) not in found:
            if len(found) >= _REMEMBERED:
                found.clear()
            found[key] = find(method, generator)
        return found[key]

    return remembered


def exact_sample(generator: SemGenerator, shares: np.ndarray) -> Sample:
    """One huge data set whose moments are those of the population's model."""
    implied, p = generator.ram.implied, len(generator.variables)
    counts = _CASES * shares[None] / shares.sum()
    moments = Moments(counts, implied.means[None, :, :p], implied.covariances[None, :, :p, :p])
    return Sample(generator.variables, generator.groups, known_moments=moments)


def fitted_truth(method: "SemMethod", generator: SemGenerator) -> tuple[Truth, dict[str, float]]:
    """The population in the method's terms, and each test's statistic on its exact moments."""
    theta, misfits = method.exact_fit(generator)
    truth = _truth(method, method.table(len(generator.groups)), generator, theta)
    if "chisq" in misfits and np.isnan(theta).all() and truth.holds:
        misfits["chisq"] = 0.0  # the search failed, or the parameters are not identified here
    return truth, misfits


def _truth(
    method: "SemMethod", table: ParameterTable, generator: SemGenerator, exact_fit: np.ndarray
) -> Truth:
    foreign = method.foreign_items(generator)
    return Truth.of(table, generator.ram, exact_fit, generator.cuts, generator.varied, foreign)


def reproduces(fitted: Ram, has_means: bool, sample: Sample) -> bool:
    """Whether estimates imply the sample's moments, where no test of the whole model says so."""
    _, means, covariances = sample.moments(fitted.layout.observed)
    p, sd = means.shape[-1], np.sqrt(covariances.diagonal(0, 2, 3))
    gaps = fitted.implied.covariances[..., :p, :p] - covariances
    gaps = gaps / sd[..., None] / sd[..., None, :]
    shifts = (fitted.implied.means[..., :p] - means) / sd * has_means
    return bool(max(abs(gaps).max(), abs(shifts).max()) ** 2 * _CASES < NO_MISFIT)


@by_population
def targets(method: "SemMethod", generator: SemGenerator) -> Targets:
    """The true values of the estimands, and whether each test's null holds (0) or not (1)."""
    truth, misfits = fitted_truth(method, generator)
    table = truth.table
    if generator.error:  # the true values stay the model's, but its tests see the error
        misfits = method.exact_fit(generator.with_error())[1]
    if "chisq" in misfits and generator.guessing & table.categories.keys():
        misfits["chisq"] = np.inf
    for name, rival in method.rivals().items():
        if not misfits[name] < NO_MISFIT:
            other = rival.table(table.groups)
            if _added_misfit(truth, _unfitted(method, other, generator)) == 0:
                misfits[name] = 0.0
    for name, release in method.releases(table).items():
        larger = _unfitted(method, freed(release).table, generator)
        fits = misfits.get("chisq", np.nan) < NO_MISFIT
        misfits[name] = 0.0 if fits else _added_misfit(truth, larger)

    tests = {
        name: Estimand(np.nan if np.isnan(misfit) else float(misfit >= NO_MISFIT), is_test=True)
        for name, misfit in misfits.items()
    }
    for name, joint in method.wald.items():
        values = zip(joint, truth.values(joint), strict=True)
        tests[name] = Estimand.jointly_zero({part: true for part, (true, _) in values})
    names = method.estimand_names(table)
    asked_for = {*(method.estimands or method.defined(table))}
    estimands = {
        name: Estimand(true, doubt=doubt, is_asked_for=name in asked_for)
        for name, (true, doubt) in zip(
            names, true_values(truth, names, generator.is_shaped), strict=True
        )
    }
    estimands |= _expected_changes(method, table)
    weights, leads = orientation_weights(table, truth.ram), leading_loadings(table, truth.ram)
    return Targets(_together(estimands, tests), truth.ram.entries.ravel(), weights, leads)


def random_targets(method: "SemMethod", generator: RandomGenerator) -> dict[str, Estimand]:
    """What holds in all of some trial populations. Estimands' values come with each replication."""
    populations, cuts = generator.trial_populations(), generator.trial_cuts()
    found = []
    for trial in [*(alike[0] for alike in kinds_of(populations)[:_KINDS_TRIED]), 1, 2]:
        one = targets(method, one_of(generator, populations, cuts, trial))
        check_orientable(one, generator)
        found.append(one.estimands)

    def common(aims: list[Estimand]) -> Estimand:
        is_settled = aims[0].is_test and len({aim.true for aim in aims}) == 1
        doubted = max(aims, key=lambda aim: bool(aim.doubt))
        return doubted._replace(true=aims[0].true if is_settled else np.nan, joint={})

    return {name: common([each[name] for each in found]) for name in found[0]}


def one_of(
    generator: SemGenerator, populations: Ram, cuts: Mapping[Any, np.ndarray], at: int
) -> SemGenerator:
    own = {key: tuple(each[at].tolist()) for key, each in cuts.items()}
    return replace(generator, ram=populations[at], cuts=own)


def replication_truths(
    method: "SemMethod", generator: SemGenerator, sample: RandomSample
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each replication's true values: by estimand, and as (reps, entries of all groups)."""
    table, reps = method.table(len(generator.groups)), len(sample.populations.paths)
    names = method.estimand_names(table)
    true, rows = np.full((len(names), reps), np.nan), np.empty((reps, table.free.size))

    def truth_of(at: int) -> Truth:
        return fitted_truth(method, one_of(generator, sample.populations, sample.cuts, at))[0]

    for at, example, values in truths(sample.populations, sample.cuts, truth_of):
        is_clear = np.array(
            [[not doubt] for _, doubt in true_values(example, names, generator.is_shaped)]
        )
        true[:, at] = np.where(is_clear, evaluated(table, names, values), np.nan)
        rows[at] = values[:, : table.free.size]
    return dict(zip(names, true, strict=True)), rows


def _unfitted(method: "SemMethod", table: ParameterTable, generator: SemGenerator) -> Truth:
    return _truth(method, table, generator, np.full(table.size, np.nan))


def _added_misfit(first: Truth, second: Truth) -> float:
    """0 if the population violates nothing in the smaller model that it does not in the larger.

    The test between them may then reject too often, but its null hypothesis holds. Otherwise the
    result is infinite, or NaN if the smaller model's constraints are in doubt.
    """
    smaller, larger = sorted((first, second), key=lambda found: -found.table.df)
    doubts = np.where(constraints(smaller.table).is_constrained, smaller.doubts, "")
    if any(doubts[: smaller.table.free.size]):
        return np.nan
    return 0.0 if smaller.violations() <= larger.violations() else np.inf


def _expected_changes(method: "SemMethod", table: ParameterTable) -> dict[str, Estimand]:
    if not method.score:
        return {}
    from simstudy.sem.score_tests import change_names  # late, since few analyses need it

    releases = method.releases(table).items()
    return {name: Estimand(np.nan) for test, own in releases for name in change_names(test, own)}


def check_orientable(found: Targets, generator: SemGenerator) -> None:
    """Raise if a sign would follow a loading that samples can show as negative."""
    for latent, loading in found.leads.items():
        if loading * min(generator.sizes) ** 0.5 < _CLEAR_SIGN:
            raise InputError(
                f"the sign of '{latent}' would follow its first loading, which is not clearly "
                "positive in the population. List a stronger indicator first, fix a loading, or "
                f"fix the mean of '{latent}' at 0"
            )


def stated_targets(method: "SemMethod", generator: Generator) -> Targets:
    """For a population that is no model: the true values that its generator states."""

    def true(name: str) -> float:
        return generator.true.get(name, np.nan)

    tests = {
        name: Estimand(true(name), is_test=True)
        for name in [*method.test_names(generator.groups), *method.score]
    }
    for name, joint in method.wald.items():
        tests[name] = Estimand.jointly_zero({part: true(part) for part in joint})
    table = method.table(len(generator.groups))
    estimands = {name: Estimand(true(name)) for name in method.estimand_names(table)}
    return Targets(_together(estimands | _expected_changes(method, table), tests))


def _together(estimands: dict[str, Estimand], tests: dict[str, Estimand]) -> dict[str, Estimand]:
    if shared := sorted(tests.keys() & estimands.keys()):
        raise InputError(f"a test and an estimand are both named '{shared[0]}'; rename one")
    return estimands | tests
