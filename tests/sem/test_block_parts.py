"""With very many parameters, covariances are found as needed. They equal the whole matrix's."""

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.execution.simulate import simulate
from simstudy.sem import block_parts
from simstudy.sem.block_parts import BlockParts

GROUPS, CASES = 40, 150
MODEL = "f =~ x0 + x1 + x2 + x3 + x4 + x5"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(4)
    values = rng.normal(size=(GROUPS * CASES, 1)) + rng.standard_t(9, (GROUPS * CASES, 6))
    return pd.DataFrame(values).add_prefix("x").assign(school=np.arange(GROUPS).repeat(CASES))


@pytest.mark.parametrize(
    "options",
    [{}, {"information": "observed"}, {"estimator": "mlr"}, {"estimator": "ulsmv"}],
    ids=str,
)
def test_deferred_covariances_equal_the_whole_matrix(data, options, monkeypatch):
    wald = {"joint": ["f=~x1", "x1~~x1", "x1~~x1.g2", "x2~1.g7"]}
    options |= {"group": "school", "equal": "loadings", "wald": wald}
    deferred = simstudy.fit(data, MODEL, **options)
    assert isinstance(deferred.solved.parts, BlockParts)
    errors = deferred.parameters[["se", "standardized_se"]]
    assert "_whole" not in vars(deferred.solved.parts)

    monkeypatch.setattr(block_parts, "_FEWEST_TO_DEFER", 10_000)
    whole = simstudy.fit(data, MODEL, **options)
    assert isinstance(whole.solved.parts, np.ndarray)
    # The optimiser's own inverse is taken before its last step, of at most 0.0001 standard errors.
    pd.testing.assert_frame_equal(errors, whole.parameters[errors.columns], rtol=1e-4, atol=1e-9)
    pd.testing.assert_frame_equal(deferred.tests, whole.tests, rtol=1e-4)
    se = np.sqrt(np.diag(whole.covariance))
    assert abs((deferred.covariance - whole.covariance) / np.outer(se, se)).max(axis=None) < 1e-4


def test_a_large_model_that_is_not_identified_names_a_parameter(data):
    with pytest.raises(
        simstudy.InputError, match=r"not identified: no data could tell (g~~g|x5~~x5), "
    ):
        simstudy.fit(
            data, "f =~ x0 + x1 + x2 + x3 + x4; g =~ x5; x5 ~~ NA*x5; g ~~ NA*g", group="school"
        )


def test_reflecting_changes_the_signs_of_the_covariances(data):
    solved = simstudy.fit(data, MODEL, group="school", equal="loadings").solved
    signs = np.random.default_rng(0).choice([-1.0, 1.0], solved.theta.shape)
    parts, own = solved.reflected(signs).parts, signs[0, list(solved.wanted)]
    assert isinstance(parts, BlockParts)
    expected = np.asarray(solved.parts) * np.outer(own, own)
    np.testing.assert_allclose(np.asarray(parts), expected, rtol=1e-12, atol=1e-18)


@pytest.mark.parametrize("estimator", ["ml", "mlr"])
def test_a_replication_does_not_depend_on_its_batch(estimator):
    design = simstudy.Design(
        seed=1,
        replications=3,
        population={
            "groups": {f"g{g}": CASES for g in range(GROUPS)},
            "model": "f ~~ 1*f\n" + "".join(f"f =~ 1*x{i}; x{i} ~~ 1*x{i}\n" for i in range(6)),
        },
        methods={"ml": {"model": MODEL, "equal": ["loadings"], "estimator": estimator}},
    )
    [condition] = design.conditions()
    together, alone = (simulate(design, condition, span)["ml"] for span in (range(3), range(1, 2)))
    assert len(alone.names) >= block_parts._FEWEST_TO_DEFER
    assert np.isfinite(alone.se).all()
    np.testing.assert_array_equal(together.se[1:2], alone.se)
