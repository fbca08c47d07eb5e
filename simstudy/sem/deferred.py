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
