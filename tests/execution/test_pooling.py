"""Short conditions that are fitted in one batch give the bits that they give alone."""

import numpy as np
import pytest

import simstudy
from simstudy import InputError
from simstudy.design import study
from simstudy.execution import preflight, workers
from simstudy.execution.pooling import simulate_pooled
from simstudy.execution.simulate import simulate
from simstudy.execution.task import Chunk, Task, _compute
from simstudy.sem.ols import OLS

POPULATION = """
f =~ 1*x1 + l*x2 + 0.7*x3; f ~~ 1*f; y ~ 0.4*f
x1 ~~ 0.5*x1; x2 ~~ 0.5*x2; x3 ~~ 0.5*x3; y ~~ 1*y
"""


def factor_design(method, n=(12, 40, 300), loadings=(0.1, 0.8), **population):
    return simstudy.Design(
        seed=3,
        replications=20,
        factors={"n": list(n), "l": list(loadings)},
        population={"size": "n", "model": POPULATION, **population},
        analysis={"model": "f =~ x1 + x2 + x3; y ~ f"},
        methods={"m": method},
    )


def chunks_of(design, conditions=None):
    return [
        Chunk(condition, range(7 * i, 8 * i + 19), dict.fromkeys(design.methods_at(condition), ""))
        for i, condition in enumerate(conditions or design.conditions())
    ]


def assert_as_alone(design, chunks, results):
    for chunk, pooled in zip(chunks, results, strict=True):
        for name, alone in simulate(design, *chunk).items():
            np.testing.assert_equal(pooled[name].columns(), alone.columns())


@pytest.mark.parametrize(
    "method",
    [{"use": "ml", "indices": ["cfi"]}, {"use": "2sls"}, {"use": "sam"}],
    ids=lambda method: method["use"],
)
def test_pooled_conditions_give_the_bits_that_they_give_alone(method):
    chunks = chunks_of(design := factor_design(method))
    assert_as_alone(design, chunks, simulate_pooled(design, chunks, 1000))


@pytest.mark.parametrize("name", ["mipi", "observed-scores"])
def test_a_task_of_short_conditions_gives_each_its_own_results(name):
    design = simstudy.load_design(name)
    conditions = design.conditions()
    chunks = chunks_of(design, conditions[:: max(1, len(conditions) // 12)])
    segments, result = _compute(design, Task(chunks, 100.0, pace=0.004))
    assert not result.left
    stored = iter(segments)
    results = [{method: next(stored).estimates for method in c.fingerprints} for c in chunks]
    assert_as_alone(design, chunks, results)


def test_a_pool_ends_at_its_size_and_where_the_method_changes():
    design = factor_design({"use": "ml"})
    assert len(simulate_pooled(design, chunks_of(design), 19 + 20 + 20)) == 2
    design = factor_design({"use": "ml", "max_iterations": "{n}"})
    assert len(simulate_pooled(design, chunks_of(design), 1000)) == 2


@pytest.mark.parametrize(
    ("method", "population"),
    [
        ({"estimator": "mlm"}, {}),
        ({"std_lv": True}, {}),
        ({"interval": "monte_carlo"}, {}),
        ({}, {"missing": {"variables": "x1", "rate": 0.1}}),
    ],
)
def test_what_needs_more_than_moments_is_not_pooled(method, population):
    design = factor_design({"use": "ml", **method}, **population)
    assert simulate_pooled(design, chunks_of(design), 1000) == []


class Jittered(OLS):
    def results(self, solved, sample):
        found = super().results(solved, sample)
        found.estimate[:, 0] += [sample.rng(i, "jitter").random() for i in range(len(sample))]
        return found


def test_a_pooled_replication_keeps_its_own_random_numbers():
    chunks = chunks_of(design := factor_design(Jittered(model="y ~ x1")))
    assert_as_alone(design, chunks, simulate_pooled(design, chunks, 1000))


def test_workers_check_a_grid_as_one_process_does(monkeypatch):
    monkeypatch.setattr(workers, "_ITEMS_WORTH_A_PROCESS", 2)
    good, bad = (factor_design({"use": "2sls"}, n) for n in ([20, 30, 40], [20, 3, 2]))
    with workers.Processes(good, 2) as pool:
        pool.expect(10**6, good.conditions()[0])
        assert repr(preflight.prepare(pool, None).estimands) == repr(study.prepare(good).estimands)
        pool.design, pool.pickled = bad, workers.PickledDesign.of(bad)
        with pytest.raises(InputError, match=r"at n=3, l=0\.1: size: 3 cases are too few"):
            preflight.prepare(pool, None)
