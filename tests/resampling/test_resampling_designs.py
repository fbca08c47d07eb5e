"""Resampling in studies."""

from itertools import count

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simstudy
from simstudy import ML, Design, Estimand, Estimates, InputError, Method
from simstudy.design.design import draw
from simstudy.execution.simulate import simulate
from simstudy.resampling import resampler
from support import assert_close

MEDIATION = {"size": 40, "model": "m ~ 0.3*x; y ~ 0.4*m; x ~~ 1*x; m ~~ 1*m; y ~~ 1*y"}
PATHS = "m ~ a*x; y ~ b*m + x; ab := a*b"
ITEMS = "f =~ x1 + x2 + x3 + x4"
FACTOR = "f =~ 0.8*x{1:4}; f ~~ 1*f\nx{i} ~~ 0.4*x{i} for i in 1:4"
TWO_GROUPS = {"groups": {"a": 80, "b": 120}, "model": FACTOR}


def study(population, replications=20, **fields):
    return Design(seed=1, replications=replications, population=population, **fields)


def results(design, span=None, methods=None):
    return simulate(design, design.conditions()[0], span or range(design.replications), methods)


def assert_same(first, second):
    assert first.columns().keys() == second.columns().keys()
    for key, column in first.columns().items():
        np.testing.assert_array_equal(column, second.columns()[key], err_msg=key)


def assert_level(p, alpha=0.05):
    """Within 3.5 Monte Carlo standard errors."""
    assert not np.isnan(p).any()
    assert abs((p <= alpha).mean() - alpha) < 3.5 * np.sqrt(alpha * (1 - alpha) / len(p))


def test_results_depend_on_neither_the_batch_nor_the_other_methods(monkeypatch):
    kinds = ["percentile", "bc", "bca", "normal", "monte_carlo"]
    methods = {kind: ML(model=PATHS, interval=kind, resamples=99) for kind in kinds}
    design = study(MEDIATION, 6, methods=methods)
    together = results(design)
    monkeypatch.setattr(resampler, "_NUMBERS_AT_ONCE", 1000)
    for kind in kinds:
        assert_same(results(design, range(3, 5), [kind])[kind], together[kind].take(slice(3, 5)))
    assert_close(together["normal"].se, together["bca"].se)


def test_workers_make_no_difference(tmp_path):
    design = study(MEDIATION, 30, methods={"ml": ML(model=PATHS, interval="bca", resamples=99)})
    for workers in 1, 2:
        simstudy.run(design, out=tmp_path / str(workers), workers=workers)
    pd.testing.assert_frame_equal(*(simstudy.read_estimates(tmp_path / w) for w in "12"))


def test_a_function_gets_the_same_resamples_as_a_built_in_method():
    def product(data):
        a = np.polyfit(data.x, data.m, 1)[0]
        b = np.linalg.lstsq(np.c_[data.m, data.x, np.ones(len(data))], data.y)[0][0]
        return {"ab": a * b}

    asked = {"interval": "bca", "resamples": 60, "bias_correction": True}
    methods = {"mine": {"use": product, **asked}, "ml": {"model": PATHS, **asked}}
    found = results(study(MEDIATION, 2, methods=methods))
    for key in "estimate", "se", "lower", "upper", "p":
        assert_close(getattr(found["mine"], key), getattr(found["ml"], key), atol=1e-6)


CALLS = count()


def counted_mean(data):
    next(CALLS)
    return data.mean()


def test_levels_of_an_analysis_factor_share_their_resamples():
    design = study(
        lambda rng: rng.normal(size=10),
        analysis={"factors": {"type": ["wald", "percentile", "bc", "normal"]}},
        methods={"mean": {"use": counted_mean, "interval": "{type}", "resamples": 50}},
    )
    before = next(CALLS)
    found = results(design, range(1))
    assert next(CALLS) - before - 1 == 4 + 50
    assert found["mean[type=wald]"].failed_resamples is None
    identities = [design.method_identity(name) for name in found]
    assert len({repr(identity) for identity in identities}) == 4
    assert "resamples" not in identities[0]


def test_options_that_vary_by_condition_identify_a_functions_results():
    def identity(interval):
        methods = {"mean": {"use": counted_mean, "interval": interval, "resamples": "{b}"}}
        design = study(lambda rng: rng.normal(size=9), factors={"b": [50, 60]}, methods=methods)
        assert design.method_at("mean", design.conditions()[1]).resampling.resamples == 60
        return design.method_identity("mean")

    assert identity("bc") != identity("bca")


def test_a_function_or_class_keeps_options_of_its_own():
    def named(data, interval, resamples):
        return len(interval) + resamples

    def anything(data, **options):
        return options["level"] + len(options["interval"])

    class Mine(Method):
        interval: str = "bca"
        resamples: int = 2

        def estimands_in(self, generator, values):
            return {"b": Estimand(0)}

        def __call__(self, sample):
            ones = np.full((len(sample), 1), float(self.resamples))
            return Estimates(("b",), ones, ones, np.zeros(len(sample), np.int8))

    methods = {"named": {"use": named, "interval": "bca", "resamples": 4}}
    methods |= {"anything": {"use": anything, "interval": "exact", "level": 2}}
    found = results(study(MEDIATION, 1, methods=methods | {"class": Mine(resamples=7)}))
    assert [one.estimate[0, 0] for one in found.values()] == [7, 7, 7]
    assert all(one.failed_resamples is None for one in found.values())


def test_the_standard_error_and_bias_of_a_variance_have_their_closed_forms():
    @simstudy.batched
    def moments(data):
        return {"mean": data.mean(axis=1), "variance": data.var(axis=1)}

    asked = {"use": moments, "interval": "normal", "bias_correction": True, "resamples": 4000}
    design = study(lambda rng: rng.normal(size=8), 1, methods={"m": asked})
    found, x = results(design)["m"], draw(design, design.conditions()[0], range(1)).drawn[0].value
    assert abs(found.se[0, 0] / (x.std() / 8**0.5) - 1) < 4 / np.sqrt(2 * 4000)
    assert abs(found.estimate[0, 1] - x.var() * (1 + 1 / 8)) < 4 * found.se[0, 1] / 4000**0.5


def test_resampling_by_cluster_gives_the_standard_error_of_the_clusters_means():
    def pupils(rng):
        school = np.repeat(np.arange(20), 5)
        return pd.DataFrame(
            {"school": school, "y": rng.normal(size=20)[school] + rng.normal(size=100)}
        )

    def mean(data):
        assert data["school"].nunique() == 20  # a school that is drawn twice counts as two
        return data["y"].mean()

    asked = {"interval": "normal", "resample_by": "school", "resamples": 400}
    methods = {
        "mine": {"use": mean, **asked},
        "ml": {"model": "y ~ m*1", "estimands": "m", **asked},
    }
    design = study(pupils, 1, methods=methods)
    means = draw(design, design.conditions()[0], range(1)).frame(0).groupby("school").y.mean()
    for found in results(design).values():
        assert found.failed_resamples[0] == 0
        assert abs(found.se[0, 0] / (means.std(ddof=0) / 20**0.5) - 1) < 4 / np.sqrt(2 * 400)


def test_failed_resamples_are_counted_and_too_many_leave_no_interval(tmp_path):
    def fragile(data, needed):
        if not set(range(needed)) <= set(data):
            raise ValueError("a row is missing")
        return {"estimate": data.mean(), "se": 1.0}

    asked = {"use": fragile, "interval": "percentile", "resamples": 200}
    methods = {"some": asked | {"needed": 1}, "most": asked | {"needed": 4}}
    design = study(lambda: np.arange(10), 3, methods=methods)
    summary = simstudy.run(design, out=tmp_path, workers=1)
    rows, chance = summary.frame.set_index("method"), 0.9**10
    assert abs(rows.failed_resamples["some"] / 200 - chance) < 4 * np.sqrt(
        chance * (1 - chance) / 600
    )
    assert rows.n_intervals.to_dict() == rows.n_tested.to_dict() == {"some": 3, "most": 0}
    assert "resamples per replication whose fits failed" in str(summary)


@pytest.mark.filterwarnings("ignore:ml gives its own 90% intervals")
def test_rejections_agree_with_the_interval_at_any_null_and_p_serves_other_levels(tmp_path):
    methods = {"ml": ML(model=PATHS, interval="bca", resamples=199, level=0.9)}
    design = study(MEDIATION, 60, methods=methods)
    found = results(design)["ml"]
    for null in 0, 0.3:
        out = tmp_path / str(null)
        simstudy.run(design.replace(null={"ab": null}), out=out, workers=1)
        [row] = simstudy.summarize(out, alpha=0.1).frame.itertuples()
        assert row.rejection_rate == ((null < found.lower) | (found.upper < null)).mean()
        assert_close(row.coverage, ((found.lower <= 0.12) & (found.upper >= 0.12)).mean())
    with pytest.warns(UserWarning, match="its own 90% intervals"):
        [row] = simstudy.summarize(tmp_path / "0", alpha=0.05).frame.itertuples()
    assert np.isnan(row.coverage)
    assert row.rejection_rate == (found.p <= 0.05).mean()


@pytest.mark.parametrize("interval", ["percentile", "monte_carlo"])
@pytest.mark.parametrize("random", [False, True])
def test_a_latent_variable_keeps_its_sign_across_resamples(interval, random):
    # A fit takes its sign from the first loading, which is near 0.
    model = "f =~ 0*x1 + l*x2 + l*x3 + l*x4; f ~~ 1*f\nx{i} ~~ 0.4*x{i} for i in 1:4"
    population = {"size": 150, "model": model.replace("l*", "(1.6*l - 0.8)*" if random else "0.8*")}
    population |= {"random": {"l": "rbinom(1, 0.5)"}} if random else {}
    method = ML(model=ITEMS, std_lv=True, estimands="f=~x2", interval=interval, resamples=99)
    found = results(study(population, 12, methods={"ml": method}))["ml"]
    true = found.true if random else 0.8
    assert max(np.abs(found.lower - true).max(), np.abs(found.upper - true).max()) < 0.45


def test_permutation_tests_hold_their_level_where_the_chi_square_does_not():
    population = TWO_GROUPS | {"nonnormal": {"skewness": 2, "kurtosis": 12}}
    model = {"model": ITEMS, "estimands": "f=~x2", "indices": ["cfi", "srmr"]}
    model |= {"compare": {"metric": {"equal": "loadings"}}}
    methods = {
        "ml": model,
        "perm": {"use": "ml", **model, "p_values": "permutation", "resamples": 19},
    }
    plain, found = results(study(population, 500, methods=methods)).values()
    assert (plain.tests["metric"].p_value() <= 0.05).mean() > 0.15
    assert_level(found.tests["metric"].p)
    assert_level(found.tests["chisq"].p)
    assert_level(found.p[:, found.names.index("metric.d_srmr")])
    assert np.isnan(found.p[:, 0]).all()  # a loading compares no groups


def test_a_permuted_change_in_cfi_finds_a_loading_that_differs(tmp_path):
    model = FACTOR.replace("0.8*x{1:4}", "0.8*x{1:3} + c(0.9, 0.2)*x4")
    method = {"model": ITEMS, "indices": "cfi", "compare": {"metric": {"equal": "loadings"}}}
    methods = {"ml": method | {"p_values": "permutation", "resamples": 39}}
    outcomes = {"flagged": "p(metric.d_cfi) <= 0.05"}
    design = study(TWO_GROUPS | {"model": model}, methods=methods, outcomes=outcomes)
    rows = simstudy.run(design, out=tmp_path, workers=1).frame.set_index("estimand")
    assert rows.rejection_rate["metric.d_cfi"] == rows["mean"]["flagged"] > 0.8


def test_only_comparisons_of_groups_are_permuted_each_against_its_own_null(tmp_path):
    model = "x1 ~ c(a, b)*x2; d := b - a; ratio := b / a; average := (a + b) / 2"
    model += "; s := std(b) - std(a)"
    plain = {"use": "ml", "model": model, "wald": {"both": ["a", "b"], "equal": ["d"]}}
    methods = {"plain": plain, "perm": plain | {"p_values": "permutation", "resamples": 39}}
    population = TWO_GROUPS | {"model": "x1 ~ 0.7*x2; x1 ~~ 1*x1; x2 ~~ 1*x2"}
    design = study(population, 60, methods=methods, null={"ratio": 1})
    own, found = results(design).values()
    assert np.isfinite(found.p).all(axis=0).tolist() == [True, True, False, True]
    assert_close(found.tests["both"].p_value(), own.tests["both"].p_value())
    assert_close(found.tests["equal"].p * 40, (found.tests["equal"].p * 40).round())
    frame = simstudy.run(design, tmp_path, workers=1).frame.set_index(["method", "estimand"])
    assert frame.rejection_rate["perm", "average"] == 1
    assert frame.rejection_rate["perm", "ratio"] == (found.p[:, 1] <= 0.05).mean()


def test_a_functions_permutation_p_follows_the_designs_null(tmp_path):
    def ratio(data):
        first, second = data.groupby("group", observed=True).x1.var()
        return second / first

    population = TWO_GROUPS | {"model": "x1 ~~ c(1, 9)*x1"}
    methods = {"m": {"use": ratio, "p_values": "permutation", "resamples": 39}}
    design = study(population, 3, methods=methods, null={"estimate": 1})
    assert simstudy.run(design, tmp_path, workers=1).frame.rejection_rate.tolist() == [1]


def test_an_alpha_that_the_resamples_cannot_reach_is_not_taken_for_no_power(tmp_path):
    methods = {"ml": {"model": PATHS, "interval": "{type}", "resamples": 99}}
    analysis = {"factors": {"type": ["percentile"]}}
    population = MEDIATION | {"size": "n"}
    design = study(population, 2, factors={"n": [40]}, analysis=analysis, methods=methods)
    simstudy.run(design, tmp_path, workers=1)
    message = "99 resamples are too few to reject at alpha = 0.01, which needs at least 199"
    with pytest.warns(UserWarning, match=message), pytest.warns(UserWarning, match="own 95%"):
        simstudy.summarize(tmp_path, alpha=0.01)
    with pytest.raises(InputError, match=message):
        simstudy.power(design, alpha=0.01, workers=1)


def test_a_functions_permutation_p_is_the_exact_one():
    y = np.random.default_rng(4).normal(size=10) + np.arange(10) // 5

    def difference(data):
        d = data["y"][data["group"] == "b"].mean() - data["y"][data["group"] == "a"].mean()
        return {"d": d, "size": {"statistic": d**2, "df": 1}}

    methods = {"m": {"use": difference, "p_values": "permutation", "resamples": 2000}}
    design = study(lambda: {"y": y, "group": np.repeat(["a", "b"], 5)}, 1, methods=methods)
    found = results(design)["m"]
    exact = stats.permutation_test((y[:5], y[5:]), lambda a, b: b.mean() - a.mean()).pvalue
    for p in found.p[0, 0], found.tests["size"].p[0]:
        assert abs(p - exact) < 4 * np.sqrt(2 * exact / 2000)


def test_bollen_stine_holds_its_level_for_a_model_and_for_a_difference():
    method = {"model": ITEMS, "estimands": "f=~x2", "compare": {"metric": {"equal": "loadings"}}}
    methods = {"ml": method | {"p_values": "bollen_stine", "resamples": 19}}
    found = results(study(TWO_GROUPS, 400, methods=methods))["ml"]
    assert_level(found.tests["chisq"].p, 0.2)
    assert_level(found.tests["metric"].p, 0.2)


def test_likelihood_intervals_of_a_mean_have_their_closed_form():
    method = ML(model="x ~ mu*1", estimands="mu", interval="likelihood", level=0.9)
    found = results(study(MEDIATION, 3, methods={"ml": method}))["ml"]
    margin = found.se * np.sqrt(40 * np.expm1(stats.chi2.ppf(0.9, 1) / 40))
    assert_close(found.interval(0.1), (found.estimate - margin, found.estimate + margin), atol=1e-4)


def test_check_counts_shared_resamples_once():
    methods = {kind: ML(model=PATHS, interval=kind, resamples=50) for kind in ("bc", "percentile")}
    assert "It also fits 1,000 resamples." in str(simstudy.check(study(MEDIATION, methods=methods)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interval": "bc", "resamples": 38}, "38 are too few for the 95% level.* at least 39"),
        ({"interval": "bc", "resamples": 100, "level": 0.99}, "at least 199"),
        ({"p_values": "permutation", "resamples": 18}, "at least 19"),
        ({"interval": "percentil"}, "did you mean 'percentile'"),
        ({"interval": ["bc", "bca"]}, r"\[analysis.factors\]"),
        ({"resamples": 500}, "resamples: nothing uses it"),
        ({"p_values": "permutation"}, "shuffles groups, but these data have one"),
        ({"p_values": "bollen_stine"}, "saturated"),
        ({"p_values": "bollen_stine", "missing": "fiml"}, "needs complete rows"),
        ({"p_values": "bollen_stine", "use": "2sls"}, "from ml or wls"),
        ({"interval": "likelihood", "estimator": "mlr"}, "needs plain ML"),
        ({"interval": "bc", "resample_by": "school"}, "resample_by: unknown variable"),
    ],
)
def test_bad_options_are_refused_with_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        simstudy.check(study(MEDIATION, methods={"ml": {"model": PATHS, **options}}))


def test_data_without_rows_are_refused():
    methods = {"m": {"use": lambda data: data[0].mean(), "interval": "bc"}}
    with pytest.raises(InputError, match="this tuple is not one"):
        simstudy.check(study(lambda rng: (rng.random(3), rng.random(4)), methods=methods))
