"""Paths and helpers that tests share."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests/data"
SHARED = ROOT.parent / "shared"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="third-party data are not here")

# By default NumPy takes NaN to equal NaN, so that two failed fits would agree.
assert_close = partial(np.testing.assert_allclose, equal_nan=False)
