"""The method dif in studies: its outcomes, and true values on the population's own scale."""

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.execution.simulate import simulate

MODEL = "f =~ x{1:6}"
# The marker's loading and the intercept of x4 differ.
POPULATION = """
f =~ (0.8 - d*(group == 2))*x1 + 0.7*x{2:6}
x{i} ~~ 0.5*x{i}  for i in 1:6
x4 ~ (1.5*d*(group == 2))*1
f ~ (0.5*(group == 2))*1
f ~~ (1 + 0.3*(group == 2))*f
"""
GRADED = {"ordinal": {"thresholds": [-0.6, 0.6]}}


def design(d=0.4, size=2000, model=POPULATION, population=None, extra=None, **options):
    return simstudy.Design(
        seed=1,
        replications=20,
        factors={"d": [d]},
        population={"groups": 2, "size": size, "model": model} | (population or {}),
        methods={"dif": {"model": MODEL} | options},
        **extra or {},
    )


def results(study, replications=range(20)):
    return simulate(study, study.conditions()[0], replications, ["dif"])["dif"]


def aims(study):
    values = study.conditions()[0].values
    fitter = study.built_methods["dif"].at(values, study.built_population.at(values))
    return {name: aim.true for name, aim in fitter.estimands().items()}


def biased(study):
    return [name[8:] for name, true in aims(study).items() if "flagged." in name and true == 1]


@pytest.mark.parametrize(
    ("population", "options"),
    [
        ({}, {}),
        ({}, {"strategy": "wald", "estimator": "mlr"}),
        ({}, {"strategy": "lr", "std_lv": True}),
        (GRADED, {}),
        (GRADED, {"strategy": "lr"}),
        (GRADED, {"link": "probit"}),
    ],
)
def test_large_samples_find_the_biased_items_and_the_gap(population, options):
    study = design(population=population, alpha=0.001, **options)
    assert biased(study) == ["x1", "x4"]
    found = results(study, range(8))
    assert found.outcomes["exact"].all()
    marker = 1 if options.get("std_lv") else 0.8 / 0.5**0.5 if population else 0.8
    assert aims(study)["f~1.g2"] == pytest.approx(0.5 * marker)
    error = found.estimate[:, 0].mean() - 0.5 * marker
    assert abs(error) < 4 * found.se[:, 0].mean() / 8**0.5


def test_a_wrong_anchor_is_missed_and_biases_the_gap():
    study = design(anchors="x4", strategy="wald", estimands=["f~1.g2", "f=~x1.g2", "f=~x2.g2"])
    true = [aims(study)[name] for name in ("f~1.g2", "f=~x1.g2", "f=~x2.g2")]
    assert true == pytest.approx([0.4, 0.5, 0.7 / 0.8])
    found = results(study)
    assert found.outcomes["any_missed"].all()
    assert set(found.outcomes["true_positive_rate"]) == {0.5}
    assert set(found.outcomes["false_positive_rate"]) == {1}
    assert found.estimate[:, 0].min() > 0.8


def test_only_the_tested_kinds_count_as_bias():
    assert biased(design(test="loadings")) == ["x1"]
    assert biased(design(unit="parameter")) == ["f=~x1", "x4~1"]
    assert biased(design(unit="parameter", population=GRADED)) == ["f=~x1", "x4|t"]


def test_a_latent_mean_that_the_model_fixes_biases_no_item():
    assert biased(design(equal=["loadings", "intercepts", "means", "lv.variances"])) == ["x1", "x4"]


def test_a_latent_variable_without_named_anchors_is_purified():
    second = "g =~ 0.7*y{1:5}\ng ~~ 1*g\ny{i} ~~ 0.5*y{i} for i in 1:5\ny2 ~ c(0, d)*1"
    options = {"model": MODEL + "\ng =~ y{1:5}", "strategy": "wald", "anchors": "x2", "alpha": 1e-4}
    study = design(model=POPULATION + second).replace(methods={"dif": options})
    assert results(study).outcomes["exact"].all()


def test_effect_sizes_after_selection_aim_at_the_populations():
    study = design(impact={"select": 0.25}, alpha=1e-4)
    true, found = aims(study), results(study)
    assert true["bias.x4"] == pytest.approx(0.6)
    assert true["bias.f"] == pytest.approx(0.6 - 0.4 * 0.5)
    for name in "dmacs.x1", "bias.f", "change.selected.g2":
        estimate, se = (a[:, found.names.index(name)] for a in (found.estimate, found.se))
        assert abs(estimate.mean() - true[name]) < 4 * se.mean() / 20**0.5
        assert 0.5 < estimate.std() / se.mean() < 1.7


def test_a_default_estimand_without_a_true_value_stops_no_run(tmp_path):
    model = "f =~ 1.2*x{1:6}\nf ~~ 1*f\nx{i} | (2*d*(group == 2 and i == 1))*t1 for i in 1:6"
    study = design(model=model + "\nf ~ c(0, d)*1", population={"ordinal": {"link": "logit"}})
    with pytest.warns(UserWarning, match="f~1.g2"):
        frame = simstudy.run(study, tmp_path / "out", workers=1, progress=False).frame
    assert frame.set_index("estimand")["mean"]["true_positive_rate"] == 1
    assert np.isnan(frame.set_index("estimand")["true"]["f~1.g2"])


def test_ordered_items_hold_the_level_in_small_groups():
    study = design(d=0, size=100, population={"groups": 4, "ordinal": {"thresholds": [0]}})
    rate = np.nanmean(results(study, range(600)).outcomes["any_false_positive"])
    assert abs(rate - 0.05) < 4 * (0.05 * 0.95 / 600) ** 0.5


def test_pairwise_deletion_goes_with_the_default_for_ordered_items():
    population = GRADED | {"missing": {"variables": ["x2", "x4"], "rate": 0.2}}
    found = results(design(population=population, missing="pairwise", alpha=1e-4), range(4))
    assert found.outcomes["exact"].all()


def test_a_generator_may_say_which_items_are_biased():
    def generate(rng, d):
        group = np.repeat([0, 1], 500)
        x = rng.normal(size=(1000, 1)) + rng.normal(size=(1000, 6))
        x[:, 1] += 2 * d * group
        data = pd.DataFrame(x, columns=[f"x{i}" for i in range(1, 7)]).assign(group=group)
        return simstudy.with_true(data, **{f"flagged.x{i}": float(i == 2) for i in range(1, 7)})

    found = results(design(alpha=1e-4).replace(population=generate))
    assert found.outcomes["exact"].all()
    assert (found.outcomes["true_positive_rate"] == 1).all()


def test_an_ordered_item_is_biased_where_its_responses_are():
    lines = (
        "f =~ 0.7*x{1:6}\nf ~~ 1*f\nx{i} | -1*t1 + (d*(group == 2 and i == 2))*t2 for i in 1:6\n"
    )
    lines += "x{i} ~~ (0.5 + d*(group == 2 and i == 5))*x{i} for i in 1:6"
    assert biased(design(model=lines)) == ["x2", "x5"]
    assert biased(design(model=lines, estimator="ml")) == ["x2"]
    assert biased(design(model=lines, d=0)) == []


def test_outcomes_follow_from_the_flags():
    found = results(design(d=0.2, size=150, adjust="none"), range(200)).outcomes
    flags = np.column_stack([found[f"flagged.x{i}"] for i in range(1, 7)])
    true, false = flags[:, [0, 3]], flags[:, [1, 2, 4, 5]]
    assert 0 < found["exact"].mean() < 1
    assert (found["true_positive_rate"] == true.mean(axis=1)).all()
    assert (found["false_positive_rate"] == false.mean(axis=1)).all()
    assert (found["any_false_positive"] == false.any(axis=1)).all()
    assert (found["any_missed"] == ~true.all(axis=1)).all()
    assert (found["exact"] == (flags == [1, 0, 0, 1, 0, 0]).all(axis=1)).all()


def test_without_bias_the_default_holds_its_level_and_has_no_true_positive_rate(tmp_path):
    extra = {"outcomes": {"wrong": "not exact", "count": "sum(flagged.x{1:6})"}}
    study = design(d=0, size=100, extra=extra)
    summary = simstudy.run(study, tmp_path / "out", replications=2000, workers=1, progress=False)
    means = summary.frame.set_index("estimand")["mean"]
    assert np.isnan(means["true_positive_rate"])
    assert not summary.frame.n_failed.any()
    assert abs(means["any_false_positive"] - 0.05) < 4 * (0.05 * 0.95 / 2000) ** 0.5
    assert means["wrong"] == pytest.approx(means["any_false_positive"])
    assert means["count"] == pytest.approx(6 * means["false_positive_rate"])


@pytest.mark.parametrize("population", [{}, GRADED])
def test_each_replication_has_its_own_biased_items(population):
    model = "f =~ l{i}*x{i} for i in 1:6\nx{i} ~~ 0.5*x{i} for i in 1:6\nf ~~ 1*f\n"
    model += "x1 ~ (2*d*b*(group == 2))*1\nf ~ (0.5*(group == 2))*1"
    random = {"random": {"l{1:6}": "runif(0.6, 0.9)", "b": "rbinom(1, 0.5)"}}
    found = results(design(model=model, population=population | random, alpha=1e-4))
    is_biased = ~np.isnan(found.outcomes["true_positive_rate"])
    assert 0 < is_biased.mean() < 1
    assert (found.outcomes["flagged.x1"] == is_biased).all()
    assert found.outcomes["exact"].all()
    assert np.ptp(found.true) > 0.05
    assert (abs(found.estimate - found.true) < 4 * found.se).all()


def test_a_standardised_latent_variable_is_oriented_like_the_populations():
    study = design(model=POPULATION.replace("(0.8 - d", "(-0.8 + d"), std_lv=True)
    found = results(study)
    assert (abs(found.estimate - aims(study)["f~1.g2"]) < 4 * found.se).all()


@pytest.mark.parametrize(
    "options",
    [{}, {"strategy": "score"}, {"strategy": "wald"}, {"strategy": "lr", "estimator": "mlr"}],
)
def test_a_replication_does_not_depend_on_its_batch(options):
    study = design(d=0.25, size=150, **options)
    whole = results(study)
    assert len(set(whole.outcomes["true_positive_rate"])) > 1
    for r in (0, 7, 19):
        alone = results(study, range(r, r + 1))
        assert np.array_equal(alone.estimate[0], whole.estimate[r])
        assert np.array_equal(alone.se[0], whole.se[r])


def test_a_stopped_search_is_counted_and_warned_of():
    model = "f =~ 0.7*x{1:3}\nf ~~ 1*f\nx{i} ~~ 0.5*x{i} for i in 1:3\n"
    model += "x{i} ~ (d*(i - 2)*(group == 2))*1 for i in 1:3"
    study = design(model=model).replace(methods={"dif": {"model": "f =~ x{1:3}"}})
    found = results(study)
    assert found.outcomes["too_few_anchors"].all()
    assert not found.outcomes["exact"].any()
    assert "too few items" in found.warnings[0]


def test_jung_and_yoons_rates_are_reproduced(tmp_path):
    run = simstudy.run("jung-yoon", tmp_path / "out", replications=2000, workers=1, progress=False)
    compared = simstudy.compare(run)
    assert len(compared.frame) == 16
    assert compared.agrees
