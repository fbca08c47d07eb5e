"""Name the estimands and hypotheses of a set of curves."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simstudy.roc_models.curves import CurveTerm
from simstudy.roc_models.data import CurveLayout

_COMPARED = ("auc", "a", "b", "pauc", "pauc_mcclish")


class Contrasts(NamedTuple):
    """What is reported of curves that have this layout and these quantities."""

    layout: CurveLayout
    quantities: tuple[str, ...]

    @property
    def two_level(self) -> bool:
        """Only the two-level model has `d`, the distance between the class means.

        A cluster's groups share their b there, and the scores are not compared.
        """
        return "d" in self.quantities

    def estimands(self) -> dict[str, CurveTerm]:
        reported = ["auc", *(q for q in self.quantities if q not in ("auc", "z", "d"))]
        terms = {
            quantity + self.layout.subscript(*labels): CurveTerm(quantity, curve)
            for quantity in reported
            for curve, labels in enumerate(self.layout.curves)
        }
        names = {q: f"d_{q}" for q in _COMPARED if q in self.quantities}
        if self.two_level:
            names = {"auc": "d_auc", "a": "d_a", "d": "c"}
        for quantity, name in names.items():
            terms |= {name + at: CurveTerm(quantity, *pair) for at, pair in self._pairs()}
        return terms

    def hypotheses(self) -> dict[str, list[CurveTerm]]:
        """Each test's terms, which are all at their null values if its hypothesis holds."""
        area = "z" if "z" in self.quantities else "auc"
        tests = {f"equal_auc{at}": [CurveTerm(area, *pair)] for at, pair in self._pairs()}
        for at, pair in self._pairs():
            if self.two_level:
                tests[f"c_zero{at}"] = [CurveTerm("d", *pair)]
            elif "a" in self.quantities:
                tests[f"equal_curves{at}"] = [CurveTerm("a", *pair), CurveTerm("b", *pair)]
        return tests | self._over_clusters(area) if len(self.layout.clusters) > 1 else tests

    def _over_clusters(self, area: str) -> dict[str, list[CurveTerm]]:
        scores, _, groups = self.layout
        tests = {}
        for (s, score), (g, group) in itertools.product(enumerate(scores), enumerate(groups)):
            curves, at = self._index[s, :, g].tolist(), self.layout.subscript(score, "", group)
            tests[f"all_auc_half{at}"] = [CurveTerm(area, curve) for curve in curves]
            tests[f"equal_clusters{at}"] = [
                CurveTerm(area, curve, curves[0]) for curve in curves[1:]
            ]
            if g and self.two_level:
                at = self.layout.subscript(score, "", f"{group}-{groups[0]}")
                tests[f"all_c_zero{at}"] = [CurveTerm("d", curve, curve - g) for curve in curves]
        return tests

    def _pairs(self) -> Iterator[tuple[str, tuple[int, int]]]:
        """Each group against the first, and each score against every earlier one."""
        scores, clusters, groups = self.layout
        index = self._index.tolist()
        for s, k, g in np.ndindex(self.layout.shape):
            if g:
                at = self.layout.subscript(scores[s], clusters[k], f"{groups[g]}-{groups[0]}")
                yield at, (index[s][k][g], index[s][k][0])
            for first in range(0 if self.two_level else s):
                at = self.layout.subscript(f"{scores[s]}-{scores[first]}", clusters[k], groups[g])
                yield at, (index[s][k][g], index[first][k][g])

    @property
    def _index(self) -> np.ndarray:
        return np.arange(np.prod(self.layout.shape)).reshape(self.layout.shape)
