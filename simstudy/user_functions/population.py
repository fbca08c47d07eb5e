"""A population given by a user's function."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, groupby
from typing import Any

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.interfaces import Generator, Population, T, Values
from simstudy.core.ordered import has_ordered_texts, is_ordered, ranks
from simstudy.core.sample import ONE_GROUP, Rows, Sample
from simstudy.core.streams import BLOCK, Streams
from simstudy.user_functions import watching
from simstudy.user_functions.calling import Attempt
from simstudy.user_functions.data import (
    OwnSample,
    Stacked,
    checked,
    columns_of,
    in_python,
    is_table,
    numbers_in,
)
from simstudy.user_functions.function import OwnPart

_NUMBERS_AT_ONCE = 2_000_000
_TRIALS = 50
_PROBE = Streams(0)


class OwnPopulation(OwnPart, Population):
    @property
    def drawn_together(self) -> int:
        return self.call.batch or 1

    @property
    def may_set_seed(self) -> bool:
        return self.call.function.may_set_seed

    def at(self, values: Values) -> Generator:
        return OwnGenerator(self, values)


class OwnGenerator(Generator):
    """Its variables, groups and sizes are read from a trial draw, made on first use."""

    def __init__(self, population: OwnPopulation, values: Values) -> None:
        self.population, self.call, self.values = population, population.call, values
        vars(self)["true"] = {}

    def draw(self, streams: Streams, replications: range) -> Sample:
        drawn, true = self._drawn(streams, replications)
        return _Sample(
            replications=replications, streams=streams, drawn=drawn, true=true, generator=self
        )

    def once(self, question: str, find: Callable[[], T]) -> T:
        known, key = watching.run.learnt, repr((self.population.identity(), self.values, question))
        if key not in known:
            known[key] = find()
        return known[key]

    def _drawn(
        self, streams: Streams, replications: range
    ) -> tuple[Sequence[Attempt], dict[str, np.ndarray]]:
        """Each replication's data set, and its true values."""
        size = self.call.batch or 1
        # Batches are drawn whole, so a replication never depends on which others are wanted.
        indices = range(replications.start // size, -(-replications.stop // size))
        calls: list[Sequence[Attempt]] = []
        true: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(indices) * size, np.nan))
        is_probe = streams is _PROBE  # one that crashes is then skipped in every condition
        with self.population.calls({} if is_probe else self.values, is_probe) as caller:
            function = self.call.bound(self.values)
            for turn, index in enumerate(indices):
                rng = streams.rng("data", index)
                span = range(index * size, (index + 1) * size)
                made, error, warned = caller.attempt(partial(self._made, function, rng), rng, span)
                data, given = made or (None, {})
                if self.call.batch and not error:
                    calls.append(Stacked(data, size, warned))
                else:
                    calls.append([Attempt(data, error, warned)] * size)
                for name, values in given.items():
                    true[name][turn * size : (turn + 1) * size] = values
        drawn = calls[0] if len(calls) == 1 else list(chain.from_iterable(calls))
        wanted = slice(first := replications.start % size, first + len(replications))
        return drawn[wanted], {name: values[wanted] for name, values in true.items()}

    def _made(self, function: Callable[..., Any], rng: np.random.Generator) -> tuple[Any, Any]:
        offered = {"rng": rng, "reps": self.call.batch}
        returned = function(**{name: offered[name] for name in self.call.asks})
        return checked(returned, self.call.batch)

    def _try(self, replication: int) -> Attempt:
        return self._drawn(_PROBE, range(replication, replication + 1))[0][0]

    @cached_property
    def batch(self) -> int:
        if self.call.batch:
            return self.call.batch
        # A draw may be slow, so each condition of a run has one trial, however many steps it takes.
        known, key = watching.run.batches, repr(self.values)
        if key not in known:
            numbers = numbers_in(self._try(0).value) or _NUMBERS_AT_ONCE // 20
            known[key] = min(BLOCK, max(1, _NUMBERS_AT_ONCE // numbers))
        return known[key]

    @cached_property
    def _trial(self) -> dict[Any, Any]:
        """The columns of the first data set that can be drawn."""
        for replication in range(_TRIALS):
            data, error, _ = self._try(replication)
            if not error:
                break
        if error:
            raise InputError(f"the generator failed {_TRIALS} times running:\n{error}")
        if not is_table(data := in_python(data)):
            raise InputError(
                "a built-in method needs the generator to return a data frame or a dict of "
                f"columns, not a {type(data).__name__}"
            )
        return columns_of(data)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        scores = (name for name, x in self._trial.items() if _is_numeric(x) or is_ordered(x))
        return tuple(name for name in scores if name != "group")

    @cached_property
    def ordinal(self) -> tuple[str, ...]:
        return tuple(name for name in self.variables if is_ordered(self._trial[name]))

    @cached_property
    def groups(self) -> tuple[str, ...]:
        return _groups(self._trial["group"]) if "group" in self._trial else ONE_GROUP

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        group = self.rows_of(self._trial).group
        return tuple(np.bincount(group, minlength=len(self.groups)).tolist())

    def rows_of(self, table: Any) -> Rows:
        """One data set's values (rows, variables) and groups (rows,)."""
        if absent := {*self.variables} - {*columns_of(table)}:
            raise InputError(f"the generator's column '{min(absent)}' is not in every data set")
        values = np.column_stack([self._scores(name, table[name]) for name in self.variables])
        if "group" not in self._trial:
            return Rows(values, np.zeros(len(values), int))
        labels, at = np.unique(np.asarray(table["group"]).astype(str), return_inverse=True)
        if new := {*labels} - {*self.groups}:
            raise InputError(f"the group '{min(new)}' is not in every data set; use a Categorical")
        return Rows(values, np.array([self.groups.index(label) for label in labels], int)[at])

    def _scores(self, name: str, column: Any) -> np.ndarray:
        """Ordered texts count as their ranks in the trial's categories, which others may lack."""
        if not has_ordered_texts(first := self._trial[name]):
            return np.asarray(column, float)
        if new := {*column.dtype.categories} - {*first.dtype.categories}:
            raise InputError(f"'{name}' does not always have the category '{min(new)}'; list them")
        return ranks(column.astype(first.dtype))


@dataclass(frozen=True, kw_only=True)
class _Sample(OwnSample):
    """Its variables, groups and rows are worked out only if a built-in method asks for them."""

    generator: OwnGenerator
    variables: Any = field(init=False, default=property(lambda self: self.generator.variables))
    groups: Any = field(init=False, default=property(lambda self: self.generator.groups))
    ordinal: Any = field(init=False, default=property(lambda self: self.generator.ordinal))

    @cached_property
    def _rows(self) -> Rows:
        drawn = {i: in_python(o.value) for i, o in enumerate(self.drawn) if not o.error}
        sets = {i: self.generator.rows_of(table) for i, table in drawn.items()}
        shape = len(self), max((len(rows.group) for rows in sets.values()), default=1)
        padded = Rows(np.zeros((*shape, len(self.variables))), np.full(shape, -1, np.int32))
        for i, (values, group) in sets.items():
            padded.values[i, : len(group)], padded.group[i, : len(group)] = values, group
        return padded


def _is_numeric(column: Any) -> bool:
    return np.ndim(column) == 1 and np.asarray(column).dtype.kind in "biuf"


def _groups(column: Any) -> tuple[str, ...]:
    """Groups in an order that chance does not decide, since the first is the reference."""
    categories = getattr(getattr(column, "dtype", None), "categories", None)
    if categories is not None or _is_numeric(column):
        return tuple(map(str, np.unique(column) if categories is None else categories))
    runs = tuple(str(label) for label, _ in groupby(column))
    if len(runs) > len({*runs}):
        raise InputError(
            "make 'group' a pandas Categorical, with the reference group first; in R, a factor"
        )
    return runs
