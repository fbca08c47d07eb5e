"""Discrete covariates, which enter the model's equations with the values that they are given."""

from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.expressions import number
from simstudy.core.interfaces import Values
from simstudy.sem.population.margins import Shape, Steps
from simstudy.sem.population.model import Given
from simstudy.sem.population.rules import Discrete, give, shares_of
from simstudy.sem.ram import Ram
from simstudy.sem.syntax import CONSTANT


def covariates(rules: Sequence[Discrete], values: Values) -> dict[str, Shape]:
    """One group's, by name. Those that take their values together have a `tie`."""
    found: dict[str, Shape] = {}
    for rule in rules:
        shares = shares_of(rule.shares, len(rule.values), values)
        table = np.array([[number(cell, values) for cell in row] for row in rule.values])
        order = [i for i in np.argsort(table[:, 0], kind="stable") if shares[i] > 0]
        tie = rule.variables[0] if table.shape[1] > 1 else ""
        for i, name in enumerate(rule.variables):
            column = table[order, i if tie else 0]
            if not np.ptp(column):
                raise InputError(f"'{name}' would always be {column[0]:g}")
            steps = Steps(tuple(column.tolist()), tuple(shares[order].tolist()))
            give(found, name, Shape(margin=steps, tie=tie))
    return found


def moments(shapes: Mapping[str, Shape], group: int) -> list[Given]:
    """The means, variances and covariances that the values and shares fix."""
    steps = {name: s.margin for name, s in shapes.items() if isinstance(s.margin, Steps)}
    found = {(name, "~", CONSTANT): own.mean for name, own in steps.items()}
    for a, b in combinations_with_replacement(steps, 2):
        if a == b or shapes[a].tie == shapes[b].tie != "":
            found[a, "~~", b] = steps[a].covariance(steps[b])
    return [Given(group, term, value, "`discrete`") for term, value in found.items()]


def check(shapes: Mapping[str, Shape], ram: Ram, group: int) -> None:
    """Raise unless the model lets each be drawn as it is."""
    index = ram.layout.index
    for name, shape in shapes.items():
        if ram.paths[group, index[name], :-1].any():
            raise InputError(
                f"'{name}' depends on other variables. Relate them with ~~ or, for an outcome, "
                "give it thresholds"
            )
        for i in np.flatnonzero(ram.residuals[group, index[name]]) if shape.tie else ():
            if shapes.get(other := ram.layout.names[i], Shape()).tie != shape.tie:
                raise InputError(
                    f"'{name}' takes its values together with others, and so cannot covary with "
                    f"'{other}'; write '{other} ~ VALUE*{name}'"
                )
