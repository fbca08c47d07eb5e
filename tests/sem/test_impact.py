"""Effect sizes and selection against closed forms, SciPy's integrals and simulated people.

data/impact/selection-accuracy.csv is Millsap and Kwok's (2004) example, with the figures of the
README of github.com/mmm-usc/unbiasr (ab88ab3).
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import simstudy
from simstudy import Design, InputError
from simstudy.core.streams import Streams
from simstudy.design.estimands import estimands_at
from simstudy.sem.impact.totals import upper_orthant
from support import DATA, assert_close

SIZES = {"a": 500, "b": 300, "c": 200}
SHARES = np.array([0.5, 0.3, 0.2])
MEANS, VARIANCES = np.array([0.2, -0.4, 0.5]), np.array([1, 1.4, 0.7])
LOADINGS = np.array([[0.9, 1.2, 0.7, 1.1], [0.9, 1.2, 0.7, 0.6], [0.9, 1.2, 0.7, 1.4]])
INTERCEPTS = np.array([[0, 0.3, -0.2, 0.1], [0, 0.3, -0.7, 0.1], [0, 0.3, 0.1, 0.5]])
CUTS = np.array([-0.8, 0.1, 1.0])  # an ordered item's thresholds are these less its intercept
CFA = "f =~ x1 + x2 + x3 + x4"
PEOPLE = 400_000
KINDS = {
    "continuous": {
        "use": "ml",
        "equal": ["loadings", "intercepts"],
        "partial": ["x{3:4}~1", "y~1"],
    },
    "delta": {"use": "wls"},
    "theta": {"use": "wls", "parameterization": "theta"},
    "logit": {"use": "mml"},
}


def listed(values):
    return f"c({', '.join(f'{value:.6g}' for value in values)})"


def population(kind, has_criterion=True):
    lines = [f"f ~ {listed(MEANS)}*1; f ~~ {listed(VARIANCES)}*f"]
    for j, (loadings, intercepts) in enumerate(zip(LOADINGS.T, INTERCEPTS.T, strict=True), 1):
        lines.append(f"f =~ {listed(loadings)}*x{j}")
        lines += [f"x{j} ~~ 1*x{j}"] * (kind != "logit")
        if kind == "continuous":
            lines.append(f"x{j} ~ {listed(intercepts)}*1")
        else:
            lines += [f"x{j} | {listed(c - intercepts)}*t{k}" for k, c in enumerate(CUTS, 1)]
    if has_criterion:
        lines.append("y ~ c(0.5, 0.7, 0.5)*f + c(0, 0.2, 0)*1; y ~~ 0.8*y")
    items = {"ordinal": {"link": "logit"}} if kind == "logit" else {}
    return {"model": "\n".join(lines), "groups": SIZES} | items


def design_of(kind, impact, replications=1, **options):
    has_criterion = isinstance(impact, dict) and "criterion" in impact
    method = {"model": CFA + "; y ~ f" * has_criterion, "impact": impact} | KINDS[kind]
    if kind != "continuous":
        method["equal"] = ["loadings", "thresholds"] + ["intercepts"] * (kind != "logit")
        method["partial"] = [f"x{j}|t{k}" for j in (3, 4) for k in (1, 2, 3)] + ["y~1"]
    if kind == "theta":
        method["equal"] += ["residuals"]
    if kind == "delta":  # items that are freed keep their scales by two equal thresholds
        method["partial"] = ["x3~1", "x4~1", "y~1"]
    method["partial"] = [n for n in method["partial"] if has_criterion or n != "y~1"] + ["f=~x4"]
    source = population(kind, has_criterion)
    return Design(
        seed=5, replications=replications, population=source, methods={"m": method | options}
    )


def true_values(design, method="m"):
    found = estimands_at(design, design.conditions()[0])[method]
    return {name: aim.true for name, aim in found.items()}


def fitter_and_sample(design, replications):
    values = design.conditions()[0].values
    generator = design.built_population.at(values)
    return design.built_methods["m"].at(values, generator), generator.draw(Streams(3), replications)


def expected(kind, g, items, eta, power=1):
    """The sum over `items` of E(score^power | eta) in group g."""
    centre = INTERCEPTS[g, items] + LOADINGS[g, items] * eta
    if kind == "continuous":
        return (centre if power == 1 else centre**2 + 1).sum()
    above = (special.expit if kind == "logit" else special.ndtr)(centre[:, None] - CUTS)
    return (-np.diff(above, prepend=1, append=0) @ np.arange(1, 5) ** power).sum()


def over(g, function):
    sd = VARIANCES[g] ** 0.5
    weighted = lambda z: function(MEANS[g] + sd * z) * np.exp(-z * z / 2) / (2 * np.pi) ** 0.5  # noqa: E731
    return integrate.quad(weighted, -9, 9)[0]


def score_variance(kind, g, items):
    def square(eta):
        within = sum(
            expected(kind, g, [j], eta, 2) - expected(kind, g, [j], eta) ** 2 for j in items
        )
        return within + expected(kind, g, items, eta) ** 2

    return over(g, square) - over(g, lambda eta: expected(kind, g, items, eta)) ** 2


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("subject", "items"), [("x4", [3]), ("f", [0, 1, 2, 3])])
def test_effect_sizes_match_scipys_integrals(kind, subject, items):
    true = true_values(design_of(kind, True))
    variances = np.array([score_variance(kind, g, items) for g in range(3)])

    def curves(eta):
        return np.array([expected(kind, g, items, eta) for g in range(3)])

    for g in 1, 2:
        sd = np.average(variances[[0, g]], weights=SHARES[[0, g]]) ** 0.5
        bias, square = (
            over(g, lambda eta, p=p, g=g: (curves(eta)[g] - curves(eta)[0]) ** p) for p in (1, 2)
        )
        ours = [true[f"{name}.{subject}.g{g + 1}"] for name in ("bias", "signed_dmacs", "dmacs")]
        assert_close(ours, [bias, bias / sd, square**0.5 / sd], atol=1e-8)
    spread = [
        over(h, lambda eta: SHARES @ (curves(eta) - SHARES @ curves(eta)) ** 2) for h in range(3)
    ]
    assert_close(true[f"fmacs.{subject}"], (SHARES @ spread / (SHARES @ variances)) ** 0.5)
    assert true["dmacs.x2.g2"] == true["fmacs.x1"] == 0


def test_an_item_with_two_loadings_has_the_closed_form():
    model = """f =~ 1*x1 + 0.8*x2 + c(0.7, 0.4)*x3; h =~ 1*x4 + 0.9*x5 + 0.8*x6 + c(0.3, 0.5)*x3
    f ~~ 1*f + 0.4*h; h ~~ 2*h; f ~ c(0, 0.5)*1; x3 ~ c(0, 0.1)*1; x{j} ~~ 1*x{j} for j in 1:6"""
    method = {"use": "ml", "model": "f =~ x1 + x2 + x3; h =~ x4 + x5 + x6 + x3", "impact": True}
    method |= {"equal": ["loadings", "intercepts"], "partial": ["f=~x3", "h=~x3", "x3~1"]}
    source = {"model": model, "groups": {"a": 100, "b": 100}}
    true = true_values(Design(seed=1, replications=1, population=source, methods={"m": method}))
    phi, first, second = np.array([[1, 0.4], [0.4, 2]]), np.array([0.7, 0.3]), np.array([0.4, 0.5])
    variance = 1 + (first @ phi @ first + second @ phi @ second) / 2
    square = (0.1 - 0.3 * 0.5) ** 2 + (second - first) @ phi @ (second - first)
    assert_close(true["dmacs.x3"], (square / variance) ** 0.5)


def test_millsap_and_kwoks_example_is_reproduced():
    true = true_values(simstudy.load_design("selection-accuracy"), "ml")
    published = pd.read_csv(DATA / "impact/selection-accuracy.csv", index_col=0)
    for label, figures in published.iterrows():
        name = "selected" if "Selected" in label else f"{label.lower().replace(' ', '_')}.f"
        ours = [true[f"{name}.g1"], true[f"{name}.g2"], true[f"matched.{name}.g2"]]
        assert_close(ours, figures, atol=0.0005)
    assert_close([true["cut"], true["cut.f"]], [3.182, 0.946], atol=0.0005)
    assert round(true["adverse_impact"], 2) == 0.96


def simulated_people(kind, scenario):
    rng = np.random.default_rng(7)
    group = np.repeat(np.arange(3), (SHARES * PEOPLE).astype(int))
    like, measured = (0 * group if scenario == s else group for s in ("matched", "unbiased"))
    f = MEANS[like] + VARIANCES[like] ** 0.5 * rng.normal(size=PEOPLE)
    y = np.array([0, 0.2, 0])[like] + np.array([0.5, 0.7, 0.5])[like] * f
    y += 0.8**0.5 * rng.normal(size=PEOPLE)
    errors = (rng.logistic if kind == "logit" else rng.normal)(size=(PEOPLE, 4))
    x = INTERCEPTS[measured] + LOADINGS[measured] * f[:, None] + errors
    total = (x if kind == "continuous" else 1 + np.digitize(x, CUTS)).sum(axis=1)
    # Ties at the cut are broken at random.
    return group, total, total + rng.random(PEOPLE) * (kind != "continuous"), {"f": f, "y": y}


@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        ("continuous", {"select": 0.3, "qualified": 0.4}),
        ("continuous", {"cut": 1.5, "criterion_cut": 0.25}),
        ("delta", {"select": 0.3}),
        ("theta", {"cut": 11.5}),
        ("logit", {"select": 0.2, "qualified": 0.5}),
    ],
)
def test_selection_matches_simulated_people(kind, rule):
    """Within 4 binomial standard errors, half as much again since cuts are sample quantiles."""
    true = true_values(design_of(kind, rule | ({} if kind == "logit" else {"criterion": "y"})))

    def check(name, events):
        se = (events.var() / len(events)) ** 0.5
        assert abs(true[name] - events.mean()) < 6 * se, name

    cuts, shares = {}, {}
    for scenario in "", "unbiased":
        group, total, ranked, targets = simulated_people(kind, scenario)
        cuts[scenario] = (
            np.quantile(ranked, 1 - rule["select"]) if "select" in rule else rule["cut"]
        )
        selected = (ranked if "select" in rule else total) >= cuts[scenario]
        shares[scenario] = rule.get("qualified", selected.mean())
        least = {name: np.quantile(values, 1 - shares[""]) for name, values in targets.items()}
        least["y"] = rule.get("criterion_cut", least["y"])
        prefix = f"{scenario}." if scenario else ""
        for g in range(3):
            own = group == g
            check(f"{prefix}selected.g{g + 1}", selected[own])
            for target in ["f"] if kind == "logit" else targets:
                good, name = targets[target] > least[target], f"{prefix}%s.{target}.g{g + 1}"
                check(name % "sensitivity", selected[own & good])
                check(name % "specificity", ~selected[own & ~good])
                check(name % "success_ratio", good[own & selected])
                pairs = min((own & good).sum(), (own & ~good).sum())
                gaps = total[own & good][:pairs] - total[own & ~good][:pairs]
                check(name % "auc", (1 + np.sign(gaps)) / 2)
    group, total, ranked, _ = simulated_people(kind, "matched")
    selected = (ranked if "select" in rule else total) >= cuts[""]
    check("adverse_impact.g2", selected[group == 1] / true["selected.g1"])
    assert_close(true["change.selected.g2"], true["selected.g2"] - true["unbiased.selected.g2"])
    assert_close(true["selected_ratio.g3"], true["selected.g3"] / true["selected.g1"])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(*[st.just(0.0) | st.floats(0.01, 4) | st.floats(-4, -0.01)] * 2, st.floats(-0.98, 0.98))
def test_the_orthant_probability_matches_an_integral(h, k, rho):
    def inner(x):
        return stats.norm.pdf(x) * special.ndtr((rho * x - k) / (1 - rho**2) ** 0.5)

    ours = upper_orthant(*np.array([[h], [k], [rho]]))
    assert_close(ours, integrate.quad(inner, h, 10, epsabs=1e-12)[0], atol=1e-9)


@pytest.mark.parametrize("kind", ["continuous", "delta"])
def test_a_replication_does_not_depend_on_its_batch(kind):
    design = design_of(kind, {"select": 0.3, "criterion": "y"})
    fitter, sample = fitter_and_sample(design, range(3))
    whole, alone = fitter(sample), fitter(sample.split(1)[2])
    assert np.isfinite(whole.se).all()
    np.testing.assert_array_equal(whole.estimate[2], alone.estimate[0])
    np.testing.assert_array_equal(whole.se[2], alone.se[0])


def test_the_error_of_a_bias_is_that_of_the_same_defined_line():
    model = f"{CFA}; f =~ c(l1, l2, l3)*x4; x4 ~ c(n1, n2, n3)*1; f ~ c(0, NA, NA)*1"
    model += "; f ~ c(k1, k2, k3)*1; gap := n2 - n1 + (l2 - l1)*k2"
    fitter, sample = fitter_and_sample(design_of("continuous", True, model=model), range(2))
    found = fitter(sample)
    ours, defined = (found.names.index(name) for name in ("bias.x4.g2", "gap"))
    assert_close(found.estimate[:, ours], found.estimate[:, defined])
    assert_close(found.se[:, ours], found.se[:, defined], rtol=1e-7)


def test_results_do_not_depend_on_the_scores_units():
    fitter, sample = fitter_and_sample(design_of("continuous", {"select": 0.3}), range(1))
    counts, means, covariances = moments = sample.moments(sample.variables)
    at = [i for i, name in enumerate(fitter(sample).names) if "macs" in name or "selected" in name]
    for unit in 1e-4, 1e4:
        moved = moments._make((counts, (means + 20) * unit, covariances * unit**2))
        found = fitter(replace(sample, known_moments=moved))
        assert_close(found.estimate[0, at], fitter(sample).estimate[0, at], atol=1e-5)
        assert_close(found.se[0, at], fitter(sample).se[0, at], atol=1e-5)


def test_intervals_cover():
    """Each rate is within 4 Monte Carlo standard errors of .95."""
    names = ["dmacs.x3.g2", "fmacs.x4", "bias.f.g3", "selected.g2", "adverse_impact.g2"]
    names += ["change.sensitivity.f.g2", "success_ratio.y.g3", "auc.y.g1"]
    design = design_of("continuous", {"select": 0.3, "criterion": "y"}, estimands=names)
    fitter, sample = fitter_and_sample(design, range(500))
    (lower, upper), true = fitter(sample).interval(0.05), [true_values(design)[n] for n in names]
    coverage = ((lower < true) & (true < upper)).mean(axis=0)
    assert (abs(coverage - 0.95) < 4 * (0.95 * 0.05 / 500) ** 0.5).all(), coverage


def test_random_parameters_give_each_replication_its_true_values():
    model = "f =~ 1*x{1:4}; f ~~ 1*f; x4 ~ c(0, shift)*1; x{j} ~~ 1*x{j} for j in 1:4"
    source = {"model": model, "groups": {"a": 50, "b": 50}, "random": {"shift": "runif(0.2, 1)"}}
    method = {"use": "ml", "model": CFA, "equal": ["loadings", "intercepts"], "partial": "x4~1"}
    methods = {"m": method | {"impact": True, "estimands": "dmacs.x4"}}
    design = Design(seed=1, replications=3, population=source, methods=methods)
    fitter, sample = fitter_and_sample(design, range(3))
    assert_close(fitter.true_values(sample)["dmacs.x4"], sample.true["shift"] / 2**0.5)


@pytest.mark.parametrize(
    ("added", "rules", "known"),
    [
        ("x3 ~~ 0.3*x4", {}, [True, False, False]),
        ("", {"nonnormal": {"variables": "f", "skewness": 1, "kurtosis": 2}}, [True, True, False]),
    ],
)
def test_what_the_parameters_do_not_settle_has_no_true_value(added, rules, known):
    source = population("continuous", has_criterion=False) | rules
    source["model"] += f"\n{added}"
    methods = design_of("continuous", {"select": 0.3}).methods
    true = true_values(Design(seed=1, replications=1, population=source, methods=methods))
    assert np.isfinite([true["dmacs.x4.g2"], true["dmacs.f.g2"], true["cut"]]).tolist() == known


@pytest.mark.parametrize(
    ("kind", "impact", "options", "message"),
    [
        ("continuous", {"select": 0.2, "cut": 1}, {}, "not both"),
        ("continuous", {"select": 25}, {}, "less than 1"),
        ("continuous", {"qualified": 0.5}, {}, "give `select` or `cut`"),
        ("continuous", {"shares": [1, 2]}, {}, "2 shares for 3 groups"),
        ("continuous", {"select": 0.2, "criterion": "x1"}, {}, "criterion: unknown variable"),
        ("continuous", True, {"equal": "loadings", "partial": []}, "nothing anchors 'f'"),
        ("continuous", True, {"use": "2sls"}, "use ml or sam"),
        ("continuous", True, {"interval": "likelihood"}, "no likelihood intervals"),
        ("continuous", True, {"estimands": "dmac.x3.g2"}, "did you mean 'dmacs.x3.g2"),
        ("continuous", {"cut": 1}, {"model": "f =~ x1 + x4; h =~ x2 + x3"}, "say with `latent`"),
        ("delta", {"cut": 9}, {"model": f"{CFA}; x1 ~~ x2"}, "independent given 'f'"),
    ],
)
def test_bad_input_is_refused_before_the_run(kind, impact, options, message):
    with pytest.raises(InputError, match=message):
        true_values(design_of(kind, impact, **options))
