"""The delta method and the Wald test, for a model of any kind."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from roc_support import case, sample_of
from simstudy import ROC
from simstudy.core.solution import Solution


class Means(Solution):
    """Its table gives each quantity's weights for the groups' means."""

    def quantities(self, names):
        return [(self.theta @ self.table[n], dict(enumerate(self.table[n]))) for n in names]


@pytest.fixture
def groups():
    rng = np.random.default_rng(1)
    return [rng.normal(mean, sd, n) for mean, sd, n in [(0, 1, 9), (1, 3, 14), (0.5, 2, 30)]]


@pytest.fixture
def means(groups):
    weights = {"b-a": [-1, 1, 0], "c-a": [-1, 0, 1], "c-b": [0, -1, 1]}
    parts = np.zeros((1, 3, 3, 3))
    for g, x in enumerate(groups):
        parts[0, g, g, g] = stats.sem(x) ** 2
    df = np.array([[[len(x) - 1.0] * 3 for x in groups]])
    theta = np.array([[x.mean() for x in groups]])
    return Means(weights, theta, (0, 1, 2), parts, np.zeros(1, np.int8), part_df=df)


def test_a_difference_of_means_has_welchs_t_test(groups, means):
    found = means.estimates(["b-a"])
    expected = stats.ttest_ind(groups[1], groups[0], equal_var=False)
    assert [found.df.item(), found.p_value().item()] == approx([expected.df, expected.pvalue])
    assert np.ravel(found.interval(0.1)) == approx(expected.confidence_interval(0.9))
    assert means.wald(["b-a"]).p == approx(expected.pvalue)


def test_the_joint_test_of_redundant_differences_is_cochrans_q(groups, means):
    mean, weight = means.theta[0], np.array([stats.sem(x) ** -2 for x in groups])
    test = means.wald(["b-a", "c-a", "c-b"])
    assert test.df == 2
    assert test.statistic == approx(weight @ (mean - np.average(mean, weights=weight)) ** 2)


def test_rocs_formulas_for_differences_agree_with_the_general_ones():
    method = ROC(score=["IS", "ID"], method="binormal")
    sample = sample_of(case("interests_one_level")[0])
    solution = method.solve(method.scores(sample, method.layout(sample.groups, {}))[0])
    names = ["d_b[ID-IS]", "auc[ID]", "d_auc[ID-IS]"]
    own, general = solution.estimates(names), Solution.estimates(solution, names)
    assert own.estimate == approx(general.estimate, rel=1e-12)
    assert own.se == approx(general.se, rel=1e-12)
    joint = solution.wald(["d_a[ID-IS]", "d_b[ID-IS]"])
    assert own.tests["equal_curves[ID-IS]"].statistic == approx(joint.statistic, rel=1e-10)
