"""Populations with known ROC curves: binormal scores or ratings, in groups and clusters."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import Field, StrictInt, model_validator
from scipy.special import ndtr

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.expressions import NAME, count, names_in, number
from simstudy.core.interfaces import Generator, Population, Values
from simstudy.core.sample import ONE_GROUP, Rows, Sample
from simstudy.core.settings import Settings
from simstudy.core.streams import Streams

MOST_PEOPLE = 20_000_000
MOST_CLUSTERS = 500

Number = float | str
ByStratum = Number | list[Number] | dict[str, Number | list[Number]]
"""One value for everybody, a list by cluster, or a table of either by group."""


class Score(Settings):
    """Negatives are N(mean, sd) and positives N(mean + sd a / b, sd / b)."""

    a: ByStratum
    b: ByStratum = 1.0
    mean: ByStratum = 0.0
    sd: ByStratum = 1.0
    thresholds: list[Number] = []  # they cut the score into the ratings 1, 2, ...
    lognormal: bool = False  # the exponential of the score is observed


class BinormalPopulation(Population):
    """People with a `status` of 0 or 1, perhaps a `cluster`, and scores normal given both."""

    scores: dict[str, Score] = Field(min_length=1, max_length=100)
    size: StrictInt | str | None = None
    groups: dict[str, StrictInt | str] = {}
    clusters: StrictInt | str | list[Number] | None = None  # how many, or their relative sizes
    prevalence: ByStratum = 0.5
    fixed_classes: bool = False
    correlation: Number = 0.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.size is None) == (not self.groups):
            raise InputError('give either size = "n" or groups = { first = "n1", second = "n2" }')
        for name, score in self.scores.items():
            if name in ("status", "cluster", "group") or not re.fullmatch(NAME, name):
                raise InputError(f"scores: '{name}' cannot be the name of a score")
            if score.thresholds and score.lognormal:
                raise InputError(f"scores.{name}: ratings cannot be lognormal")
        return self

    def _sizes(self) -> dict[str, int | str]:
        return self.groups if self.size is None else {ONE_GROUP[0]: self.size}

    def names(self) -> set[str]:
        return names_in(self.model_dump())

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"order": [*self.groups, *self.scores]}

    def at(self, values: Values) -> Generator:
        sizes = self._stratum_sizes(values)
        with located("prevalence"):
            prevalence = self._by_stratum(self.prevalence, len(sizes), values)
            if not ((prevalence > 0) & (prevalence < 1)).all():
                raise InputError("it must lie between 0 and 1")
        latent, thresholds = {}, {}
        for name, score in self.scores.items():
            with located(f"scores.{name}"):
                latent[name] = self._parameters(score, len(sizes), values)
                thresholds[name] = np.array([number(x, values) for x in score.thresholds])
                if (np.diff(thresholds[name]) <= 0).any():
                    raise InputError("thresholds must increase")
        cluster = [] if self.clusters is None else ["cluster"]
        return BinormalGenerator(
            variables=(*self.scores, "status", *cluster),
            groups=tuple(self._sizes()),
            sizes=tuple(sizes.sum(0).tolist()),
            true=_named_truth(latent),
            population=self,
            strata=sizes,
            prevalence=prevalence,
            latent=latent,
            thresholds=thresholds,
            root=self._correlation_root(values),
        )

    def _stratum_sizes(self, values: Values) -> np.ndarray:
        """(clusters, groups): every group is shared out among the clusters in the same way."""
        with located("groups" if self.groups else "size"):
            sizes = [count(size, values) for size in self._sizes().values()]
            if sum(sizes) > MOST_PEOPLE:
                raise InputError(f"there may be {MOST_PEOPLE:,} people, not {sum(sizes):,}")
        with located("clusters"):
            given = 1 if self.clusters is None else self.clusters
            k = len(given) if isinstance(given, list) else count(given, values)
            if not 1 <= k <= MOST_CLUSTERS:
                raise InputError(f"there may be from 1 to {MOST_CLUSTERS}, not {k:,}")
            shares = [number(x, values) for x in given] if isinstance(given, list) else [1] * k
            if min(shares) <= 0:
                raise InputError("their relative sizes must be positive")
        ends = np.rint(np.outer(np.cumsum(shares) / sum(shares), sizes)).astype(int)
        return np.diff(ends, axis=0, prepend=0)

    def _parameters(self, score: Score, clusters: int, values: Values) -> np.ndarray:
        columns = []
        for name in ("a", "b", "mean", "sd"):
            with located(name):
                columns.append(self._by_stratum(getattr(score, name), clusters, values))
                if name in ("b", "sd") and columns[-1].min() <= 0:
                    raise InputError("it must be positive")
        return np.dstack(columns)

    def _by_stratum(self, setting: ByStratum, clusters: int, values: Values) -> np.ndarray:
        groups = self._sizes()
        by_group = setting if isinstance(setting, dict) else dict.fromkeys(groups, setting)
        if strangers := by_group.keys() - groups:
            raise InputError(unknown("group", min(strangers), groups))
        table = np.empty((clusters, len(groups)))
        for g, name in enumerate(groups):
            if (given := by_group.get(name)) is None:
                raise InputError(f"the group '{name}' has no value")
            if isinstance(given, list) and len(given) != clusters:
                raise InputError(
                    f"a list has one value for each cluster ({clusters}), not {len(given)}; "
                    "give groups' values as { first = ..., second = ... }"
                )
            table[:, g] = [
                number(x, values) for x in (given if isinstance(given, list) else [given])
            ]
        return table

    def _correlation_root(self, values: Values) -> np.ndarray:
        with located("correlation"):
            r, scores = number(self.correlation, values), len(self.scores)
            if not -1 / max(scores - 1, 1) < r < 1:
                raise InputError(f"{scores} scores cannot all have the correlation {r:g}")
        return np.linalg.cholesky(r + (1 - r) * np.eye(scores))


def _named_truth(latent: dict[str, np.ndarray]) -> dict[str, float]:
    """`auc`, `a` and `b` for users' own methods, if there is just one curve."""
    curves = np.concatenate([parameters.reshape(-1, 4) for parameters in latent.values()])
    a, b = curves[0, :2].tolist()
    return {"auc": float(ndtr(a / np.hypot(1, b))), "a": a, "b": b} if len(curves) == 1 else {}


@dataclass(frozen=True, kw_only=True)
class BinormalGenerator(Generator):
    population: BinormalPopulation
    strata: np.ndarray  # (clusters, groups): their sizes
    prevalence: np.ndarray  # (clusters, groups)
    latent: dict[str, np.ndarray]  # (clusters, groups, 4): each score's a, b, mean and sd
    thresholds: dict[str, np.ndarray]
    root: np.ndarray  # of the scores' correlation matrix within a class

    def draw(self, streams: Streams, replications: range) -> Sample:
        sizes = self.strata.ravel()
        stratum = np.arange(len(sizes), dtype=np.int32).repeat(sizes)
        cluster, group = np.divmod(stratum, len(self.groups))
        values = np.empty((len(replications), len(self.variables), len(stratum)))
        scores = len(self.latent)
        for data, replication in zip(values, replications, strict=True):
            rng = streams.rng("rows", replication)
            data[:scores] = self.root @ rng.standard_normal((scores, len(stratum)))
            rng.random(out=data[scores])
        if self.population.fixed_classes:  # the first in each stratum are its positives
            rank = np.arange(len(stratum)) - (sizes.cumsum() - sizes)[stratum]
            values[:, scores] = (rank + 0.5) / sizes[stratum]
        values[:, scores] = positive = values[:, scores] < self.prevalence.ravel()[stratum]
        values[:, scores + 1 :] = cluster + 1
        for s, name in enumerate(self.latent):
            values[:, s] = self._observed(name, values[:, s], stratum, positive)
        rows = Rows(values.mT, np.broadcast_to(group, (len(values), len(group))))
        return Sample(self.variables, self.groups, replications, None, lambda: rows, streams)

    def _observed(
        self, name: str, noise: np.ndarray, stratum: np.ndarray, positive: np.ndarray
    ) -> np.ndarray:
        a, b, mean, sd = self.latent[name].reshape(-1, 4)[stratum].T
        score = mean + sd * np.where(positive, (noise + a) / b, noise)
        if len(self.thresholds[name]):
            return sum((score > cut for cut in self.thresholds[name]), np.ones(score.shape))
        return np.exp(score) if self.population.scores[name].lognormal else score
