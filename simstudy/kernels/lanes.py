"""A Numba number type that holds one value for each of WIDTH replications.

A kernel written for one replication, on `Lanes` in place of floats, fits WIDTH of them at once:
each operation becomes the processor's widest vector instructions. Lanes never mix, so a
replication's result does not depend on its neighbours. Comparisons give 1.0 or 0.0 in each
lane, and `where` takes the place of `if`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, imputils
from numba.core.typeconv import Conversion

from simstudy.kernels.compiling import allocator, subroutine

WIDTH = 16

Lanes: TypeAlias = Any
"""In annotations: one such number, or an array of them."""

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_BYTES = 8 * WIDTH
_FUSE = ("contract",)  # a * b + c in one instruction; NaN and the order of sums are respected


def _keep_loops(builder: Any) -> None:
    """Loops over Lanes are short and already full width: unrolling them or gathering is slower."""
    builder.function.attributes.add("optsize")


class _LanesType(types.Type):
    def can_convert_from(self, _context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number | types.Boolean) else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if self.can_convert_from(context, other) else None


_LANES = _LanesType("Lanes")


@extending.register_model(_LanesType)
class _LanesModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)

    def as_data(self, builder: Any, value: Any) -> Any:
        _keep_loops(builder)
        return value


@extending.lower_cast(types.Number, _LanesType)
@extending.lower_cast(types.Boolean, _LanesType)
def _broadcast(context: Any, builder: Any, kind: Any, _lanes: Any, value: Any) -> Any:
    value = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _define(function: Any, arity: int, emit: Callable[..., Any]) -> None:
    """Make `function` work lane by lane; `emit(builder, *vectors)` gives its instructions."""

    def unary(x: Any) -> Any:
        return _LANES(_LANES) if x == _LANES else None

    def binary(x: Any, y: Any) -> Any:
        return _LANES(_LANES, _LANES) if _LANES in (x, y) else None

    extending.type_callable(function)(lambda _context: unary if arity == 1 else binary)
    lower = extending.lower_builtin(function, *[_LanesType] * arity)
    lower(lambda _context, builder, _signature, xs: emit(builder, *xs))


def _arithmetic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *xs: Any) -> Any:
        _keep_loops(builder)
        return getattr(builder, name)(*xs, flags=_FUSE)

    return emit


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, x, y: builder.uitofp(builder.fcmp_ordered(sign, x, y), _VECTOR)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *xs: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(xs))
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64")
        return builder.call(function, xs)

    return emit


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), 2, _arithmetic(_instruction))
    _define(getattr(operator, f"i{_name}"), 2, _arithmetic(_instruction))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(getattr(operator, _name), 2, _comparison(_sign))
_define(operator.neg, 1, _arithmetic("fneg"))
_define(operator.and_, 2, _llvm("minnum"))
_define(operator.or_, 2, _llvm("maxnum"))
_define(min, 2, _llvm("minnum"))
_define(max, 2, _llvm("maxnum"))
_define(abs, 1, _llvm("fabs"))
_define(math.sqrt, 1, _llvm("sqrt"))
_define(math.log, 1, _llvm("log"))


@extending.intrinsic
def where(_typing: Any, test: Any, yes: Any, no: Any) -> Any:
    """`yes` in the lanes where `test` holds, and `no` in the others."""

    def emit(_context: Any, builder: Any, _signature: Any, xs: Any) -> Any:
        return builder.select(builder.fcmp_ordered("!=", xs[0], _VECTOR(None)), xs[1], xs[2])

    return _LANES(_LANES, _LANES, _LANES), emit


@extending.intrinsic
def lane_of(_typing: Any, value: Any, lane: Any) -> Any:
    """One lane of `value`, as a float."""
    signature = types.float64(_LANES, types.intp)
    return signature, lambda _context, builder, _signature, xs: builder.extract_element(*xs)


@extending.intrinsic
def split_power(_typing: Any, value: Any) -> Any:
    """x and k with value = x 2^k and 1 / sqrt(2) <= x < sqrt(2), for a positive normal number."""

    def emit(context: Any, builder: Any, signature: Any, xs: Any) -> Any:
        integers = ir.VectorType(ir.IntType(64), WIDTH)
        bits, mantissa = builder.bitcast(xs[0], integers), integers([52] * WIDTH)
        least = builder.bitcast(_VECTOR([math.sqrt(0.5)] * WIDTH), integers)
        k = builder.ashr(builder.sub(bits, least), mantissa)
        x = builder.bitcast(builder.sub(bits, builder.shl(k, mantissa)), _VECTOR)
        return context.make_tuple(builder, signature.return_type, (x, builder.sitofp(k, _VECTOR)))

    return types.UniTuple(_LANES, 2)(_LANES), emit


def _reinterpret(element: Any, array: Any, shape: Any) -> Any:
    """The memory of `array`, from its first aligned address, as `element`s in this `shape`."""
    result = types.Array(element, len(shape), "C")

    def emit(context: Any, builder: Any, _signature: Any, xs: Any) -> Any:
        source = context.make_array(array)(context, builder, xs[0])
        view = context.make_array(result)(context, builder)
        address = builder.ptrtoint(source.data, cgutils.intp_t)
        ahead = builder.add(address, address.type(_BYTES - 1))
        aligned = builder.and_(ahead, address.type(-_BYTES))
        sizes = cgutils.unpack_tuple(builder, xs[1])
        strides = [address.type(_BYTES if element == _LANES else 8)]
        for size in reversed(sizes[1:]):
            strides.insert(0, builder.mul(strides[0], size))
        data = builder.inttoptr(aligned, view.data.type)
        layout = {"shape": sizes, "strides": strides, "itemsize": strides[-1]}
        context.populate_array(view, data=data, meminfo=source.meminfo, **layout)
        return imputils.impl_ret_borrowed(context, builder, result, view._getvalue())

    return result(array, types.UniTuple(types.intp, len(shape))), emit


@extending.intrinsic
def as_lanes(_typing: Any, array: Any, shape: Any) -> Any:
    """A view of `array` as Lanes in this `shape`."""
    return _reinterpret(_LANES, array, shape)


@extending.intrinsic
def as_floats(_typing: Any, array: Any, shape: Any) -> Any:
    return _reinterpret(types.float64, array, shape)


@allocator
def zeros(shape: tuple[int, ...]) -> Lanes:
    """A new array of Lanes."""
    size = 1
    for length in shape:
        size *= length
    return as_lanes(np.zeros((size + 1) * WIDTH), shape)


@subroutine
def clear(array: Lanes) -> None:
    flat = as_lanes(array, (array.size,))
    for i in range(len(flat)):
        flat[i] = 0.0


@extending.intrinsic
def _copy_one_by_one(_typing: Any) -> Any:
    """Call it in a function that moves single lanes, which the compiler would gather or scatter."""

    def emit(context: Any, builder: Any, _signature: Any, _xs: Any) -> Any:
        _keep_loops(builder)
        return context.get_dummy_value()

    return types.none(), emit


@subroutine
def load_lane(array: Lanes, lane: int, source: np.ndarray) -> None:
    """Copy one replication's flat `source` into one lane of `array`."""
    _copy_one_by_one()
    floats = as_floats(array, (array.size, WIDTH))
    for i in range(len(source)):
        floats[i, lane] = source[i]


@subroutine
def store_lane(array: Lanes, lane: int, target: np.ndarray) -> None:
    """Copy one lane of `array` out to one replication's flat `target`."""
    _copy_one_by_one()
    floats = as_floats(array, (array.size, WIDTH))
    for i in range(len(target)):
        target[i] = floats[i, lane]


@subroutine
def load_lanes(array: Lanes, pairs: np.ndarray, source: np.ndarray) -> None:
    """Copy row r of `source` into that lane of `array`, for each (lane, r) in `pairs`."""
    _copy_one_by_one()
    for n in range(len(pairs)):
        load_lane(array, pairs[n, 0], source[pairs[n, 1]])


@subroutine
def store_symmetric(row: Lanes, a: int, pairs: np.ndarray, target: np.ndarray) -> None:
    """Give target[r] its row and column a, up to the diagonal, for each (lane, r) in `pairs`."""
    _copy_one_by_one()
    floats = as_floats(row, (len(row), WIDTH))
    for n in range(len(pairs)):
        lane, matrix = pairs[n, 0], target[pairs[n, 1]]
        for b in range(a + 1):
            matrix[a, b] = matrix[b, a] = floats[b, lane]


@subroutine
def load(array: Lanes, first: int, source: np.ndarray) -> None:
    """Fill the lanes from the rows of `source`, starting at `first`, as far as there are any."""
    _copy_one_by_one()
    for lane in range(min(WIDTH, len(source) - first)):
        load_lane(array, lane, source[first + lane])


@subroutine
def store(array: Lanes, first: int, target: np.ndarray, column: int = 0) -> None:
    """The inverse of `load`, into the columns of `target` from `column` on."""
    _copy_one_by_one()
    for lane in range(min(WIDTH, len(target) - first)):
        store_lane(array, lane, target[first + lane, column : column + array.size])


@extending.intrinsic
def _put(_typing: Any, value: Any, target: Any) -> Any:
    """Write the lanes of `value` to the first WIDTH elements of `target`, in one move."""

    def emit(context: Any, builder: Any, _signature: Any, xs: Any) -> Any:
        data = context.make_array(target)(context, builder, xs[1]).data
        builder.store(xs[0], builder.bitcast(data, _VECTOR.as_pointer()), align=8)
        return context.get_dummy_value()

    return types.none(_LANES, target), emit


@subroutine
def store_columns(array: Lanes, first: int, target: np.ndarray, row: int = 0) -> None:
    """As `store`, but quicker, for a `target` with a column for each replication."""
    values, floats = as_lanes(array, (array.size,)), as_floats(array, (array.size, WIDTH))
    for i in range(len(values)):
        rest = target[row + i, first:]
        if len(rest) >= WIDTH:
            _put(values[i], rest)
        else:
            for lane in range(len(rest)):
                rest[lane] = floats[i, lane]


def flat(array: np.ndarray) -> np.ndarray:
    """A batch as the kernels take it: one writable row of floats for each replication."""
    return np.require(array, float, ["C", "W"]).reshape(len(array), math.prod(array.shape[1:]))


def indices(values: Any) -> np.ndarray:
    """An index table for the kernels. Being unsigned, it is not checked for negative indices."""
    return np.array(values, np.uint32, order="C")
