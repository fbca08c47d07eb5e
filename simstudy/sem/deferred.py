"""Covariances that stand for `Solution.parts`, where the whole array would be too large."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class DeferredParts(NDArrayOperatorsMixin, ABC):
    """A subclass gives the elements that are usually read. Any other use makes the whole array."""

    shape: tuple[int, ...]  # (reps, parts, wanted, wanted)

    @abstractmethod
    def _assembled(self) -> np.ndarray:
        """The whole array."""

    def reflected(self, signs: np.ndarray) -> Any:
        """For the wanted parameters times their `signs`, (reps, wanted)."""
        return reflected(self._whole, signs)

    @cached_property
    def _whole(self) -> np.ndarray:
        return self._assembled()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._whole, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(np.asarray, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._whole, name)


def reflected(parts: "np.ndarray | DeferredParts", signs: np.ndarray) -> Any:
    """The covariances of the wanted parameters times their `signs`, (reps, wanted)."""
    if isinstance(parts, DeferredParts):
        return parts.reflected(signs)
    return parts * signs[:, None, None] * signs[:, None, :, None]
