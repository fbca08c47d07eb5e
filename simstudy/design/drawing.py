"""Draw one condition's data."""

from dataclasses import replace

from simstudy.core.interfaces import Generator
from simstudy.core.sample import Sample
from simstudy.design.design import Design
from simstudy.design.factors import Condition


def draw(
    design: Design, condition: Condition, replications: range, generator: Generator | None = None
) -> Sample:
    """These replications' data, counted from 0. Give the `generator` if it is already built."""
    generator = generator or design.built_population.at(condition.values)
    return replace(generator.draw(design.streams(condition), replications), values=condition.values)
