"""Sums and maxima across the lanes, for kernels whose lanes hold parts of one replication."""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from simstudy.kernels.lanes import WIDTH


def _halving(builder: Any, vector: Any, combine: Any) -> Any:
    """Combine the two halves of `vector` until one element is left, so the order is fixed."""
    width = WIDTH
    while width := width // 2:
        places = ir.VectorType(ir.IntType(32), width)
        low = builder.shuffle_vector(vector, vector, places(list(range(width))))
        high = builder.shuffle_vector(vector, vector, places(list(range(width, 2 * width))))
        vector = combine(low, high)
    return builder.extract_element(vector, cgutils.int32_t(0))


@extending.intrinsic
def lane_sum(_typing: Any, value: Any) -> Any:
    """The sum of the lanes of `value`, as a float."""

    def emit(_context: Any, builder: Any, _signature: Any, xs: Any) -> Any:
        return _halving(builder, xs[0], builder.fadd)

    return types.float64(value), emit


@extending.intrinsic
def lane_max(_typing: Any, value: Any) -> Any:
    """The largest of the lanes of `value`, none of which may be NaN."""

    def emit(_context: Any, builder: Any, _signature: Any, xs: Any) -> Any:
        def larger(x: Any, y: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", x, y), x, y)

        return _halving(builder, xs[0], larger)

    return types.float64(value), emit
