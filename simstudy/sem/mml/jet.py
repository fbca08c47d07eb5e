"""Numbers that carry their first two derivatives through sums, products and powers."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Jet:
    value: np.ndarray  # (..., 1, 1)
    gradient: np.ndarray  # (..., variables, 1)
    hessian: np.ndarray  # (..., variables, variables)

    @classmethod
    def variables(cls, values: np.ndarray, differentiate: bool = True) -> list["Jet"]:
        """One for each column of `values`."""
        count = values.shape[-1] if differentiate else 0
        hessian = np.zeros((*values.shape[:-1], count, count))
        zero = np.zeros((*values.shape[:-1], count, 1))
        return [
            cls(values[..., i, None, None], zero + unit[:count, None], hessian)
            for i, unit in enumerate(np.eye(values.shape[-1]))
        ]

    def __add__(self, other: "Jet") -> "Jet":
        return Jet(
            self.value + other.value, self.gradient + other.gradient, self.hessian + other.hessian
        )

    def __sub__(self, other: "Jet") -> "Jet":
        return self + other.mapped(-other.value, -1.0, 0.0)

    def __mul__(self, other: "Jet") -> "Jet":
        cross = self.gradient * other.gradient.mT
        return Jet(
            self.value * other.value,
            self.value * other.gradient + other.value * self.gradient,
            self.value * other.hessian + other.value * self.hessian + cross + cross.mT,
        )

    def mapped(
        self, value: np.ndarray, first: np.ndarray | float, second: np.ndarray | float
    ) -> "Jet":
        """The chain rule, for a function with this value and these derivatives here."""
        outer = self.gradient * self.gradient.mT
        return Jet(value, first * self.gradient, first * self.hessian + second * outer)

    def sqrt(self) -> "Jet":
        root = np.sqrt(self.value)
        return self.mapped(root, 0.5 / root, -0.25 / (root * self.value))

    def reciprocal(self, origin: float = 0.0) -> "Jet":
        """1 / (x - origin)."""
        inverse = 1 / (self.value - origin)
        return self.mapped(inverse, -inverse * inverse, 2 * inverse * inverse * inverse)
