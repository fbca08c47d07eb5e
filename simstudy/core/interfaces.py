"""The parts that a design plugs together: a population, its generators, and methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import isnan, nan
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from simstudy.core.estimates import Estimates
from simstudy.core.memory import Need
from simstudy.core.resampling import ResamplingOptions
from simstudy.core.sample import ONE_GROUP, Moments, Sample
from simstudy.core.settings import Settings
from simstudy.core.streams import Streams

Level = bool | int | float | str
Values = Mapping[str, Level]
"""A condition's factor levels and derived values, by name."""

T = TypeVar("T")


class Options(Settings):
    """A population's or method's settings, which validate TOML and identify stored results."""

    unknown_name_hint: ClassVar[str] = ""  # ends the message for a name that no condition has

    def names(self) -> set[str]:
        """The names that this reads from a condition, so that unused factors can be refused."""
        return set()

    @property
    def revision(self) -> int:
        """Raised whenever the same options come to give other results, so that none are mixed."""
        return 1

    @property
    def is_plain_function(self) -> bool:
        """Whether it wraps a user's function, whose data or estimands show only when it is run."""
        return False

    def document(self) -> dict[str, Any]:
        """The options that build it again, as JSON."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def identity(self) -> dict[str, Any]:
        """Whatever decides the results, as JSON. A run with another identity is refused.

        Defaults are left out so that a new option does not orphan stored results.
        """
        options = self.document()
        return options if self.revision == 1 else options | {"revision": self.revision}


@dataclass(frozen=True, kw_only=True)
class Generator(ABC):
    """A population at one condition: it draws samples, and says what is true of them."""

    variables: tuple[str, ...]
    groups: tuple[str, ...] = ONE_GROUP
    sizes: tuple[int, ...] = ()  # rows per group, or the most that there can be
    draws_rows: bool = True  # False if moments come first and rows only on demand
    has_model: ClassVar[bool] = False  # whether a lavaan model's true values follow from it
    batch: int = 0  # replications to draw at a time, if their size cannot be told beforehand
    normal: Moments | None = None  # the population's moments, as a batch of one, if it is normal
    true: Mapping[str, float] = field(default_factory=dict)  # true values that it knows by name

    @property
    def random_names(self) -> frozenset[str]:
        """The values that it draws anew for each replication, and gives in `Sample.true`."""
        return frozenset()

    @abstractmethod
    def draw(self, streams: Streams, replications: range) -> Sample:
        """These replications, each the same whichever others are drawn with it."""

    def once(self, question: str, find: Callable[[], T]) -> T:
        """What `find` learns from trial draws. A generator that may be slow remembers it."""
        return find()


class Population(Options):
    """A design's `[population]`."""

    @property
    def drawn_together(self) -> int:
        """Replications are always drawn in whole batches of this size."""
        return 1

    @property
    def may_set_seed(self) -> bool:
        """Whether its code mentions a seed of its own, so that its data must be seen to vary."""
        return False

    @abstractmethod
    def at(self, values: Values) -> Generator:
        """The generator for one condition. Raises InputError if there can be none."""


class Estimand(NamedTuple):
    """What a method's estimate aims at in one condition.

    A test is listed as one too, whose `true` is 0 where its null hypothesis holds, and else 1.
    """

    true: float  # NaN if unknown
    null: float = 0.0  # the value that its test rejects
    doubt: str = ""  # why the true value cannot be told, if the design must give it
    is_asked_for: bool = True  # False if it is reported by default: a doubt is then only a warning
    is_test: bool = False
    joint: Mapping[str, float] = {}  # for a test that several quantities are 0, their true values

    @classmethod
    def jointly_zero(cls, joint: Mapping[str, float]) -> "Estimand":
        """The test that these true values are all 0."""
        is_false = any(abs(true) > 1e-10 for true in joint.values())
        is_unknown = not is_false and any(map(isnan, joint.values()))
        return cls(nan if is_unknown else float(is_false), is_test=True, joint=joint)


class DataShape(NamedTuple):
    """What decides a fit's memory, besides the method."""

    rows: int
    groups: int
    values: Values
    sample: Callable[[], Sample]


class Method(Options, ResamplingOptions):
    """One of a design's `[methods]`: it fits a batch, or a real data set as a batch of one."""

    @property
    def needs_rows(self) -> bool:
        """False if the groups' means and covariances are enough."""
        return False

    @property
    def is_repeatable(self) -> bool:
        """Whether the same data and seed give the same results."""
        return True

    @property
    def is_sampler(self) -> bool:
        """Whether its results have a Monte Carlo error of their own."""
        return False

    @property
    def is_batched_function(self) -> bool:
        """Whether it is a user's `batched` function, whose rounding may vary with the batch."""
        return False

    def memory_need(self, shape: DataShape) -> Need:
        """The least memory that one fit takes besides its data, if that can be large."""
        return Need()

    @abstractmethod
    def __call__(self, sample: Sample) -> Estimates:
        """Fit every replication, without resampling. One that fails gets a status."""

    @abstractmethod
    def estimands_in(self, generator: Generator, values: Values) -> dict[str, Estimand]:
        """What this estimates in one condition. Raises InputError if it cannot run there."""

    def at(self, values: Values, generator: Generator) -> "Fitter":
        """The method bound to one condition. A study uses a method only through this."""
        return Fitter(self, values, generator)


@dataclass(frozen=True)
class Fitter:
    """A method at one condition. A subclass may use what it knows of the population."""

    method: Method
    values: Values
    generator: Generator

    def __call__(self, sample: Sample) -> Estimates:
        return self.method(sample)

    @property
    def reads_only_moments(self) -> bool:
        """Whether the method alone gives the same from the moments, which are all that is drawn."""
        return False

    def estimands(self) -> dict[str, Estimand]:
        """What it estimates and tests. Raises InputError if it cannot run in this condition."""
        return self.method.estimands_in(self.generator, self.values)

    def true_values(self, sample: Sample) -> Mapping[str, np.ndarray]:
        """Those that differ between replications, by estimand."""
        return sample.true

    def in_the_limit(self) -> "tuple[Fitter, Sample] | None":
        """A fitter and an exact data set that give what its estimates tend to, if that is known."""
        return None
