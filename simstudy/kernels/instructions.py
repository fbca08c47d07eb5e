"""LLVM's instructions for the type `Lanes`, its operators, and each function marked `@instruction`.

Those functions are declared and described where they are used, which does not import Numba.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, imputils
from numba.core.typeconv import Conversion

from simstudy.kernels.lanes import WIDTH

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_BYTES = 8 * WIDTH
_FUSE = ("contract",)  # a * b + c in one instruction; NaN and the order of sums are respected


def _keep_loops(builder: Any) -> None:
    """Loops over Lanes are short and full width: unrolling, gathering or memset is slower."""
    builder.function.attributes.update(["optsize", '"no-builtins"'])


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

    def emit(_context: Any, builder: Any, _signature: Any, xs: Any) -> Any:
        return builder.select(builder.fcmp_ordered("!=", xs[0], _VECTOR(None)), xs[1], xs[2])

    return _LANES(_LANES, _LANES, _LANES), emit


@extending.intrinsic
def lane_of(_typing: Any, value: Any, lane: Any) -> Any:
    signature = types.float64(_LANES, types.intp)
    return signature, lambda _context, builder, _signature, xs: builder.extract_element(*xs)


@extending.intrinsic
def split_power(_typing: Any, value: Any) -> Any:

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
    return _reinterpret(_LANES, array, shape)


@extending.intrinsic
def as_floats(_typing: Any, array: Any, shape: Any) -> Any:
    return _reinterpret(types.float64, array, shape)


@extending.intrinsic
def copy_one_by_one(_typing: Any) -> Any:

    def emit(context: Any, builder: Any, _signature: Any, _xs: Any) -> Any:
        _keep_loops(builder)
        return context.get_dummy_value()

    return types.none(), emit


@extending.intrinsic
def put(_typing: Any, value: Any, target: Any, place: Any) -> Any:

    def emit(context: Any, builder: Any, _signature: Any, xs: Any) -> Any:
        data = builder.gep(context.make_array(target)(context, builder, xs[1]).data, [xs[2]])
        builder.store(xs[0], builder.bitcast(data, _VECTOR.as_pointer()), align=8)
        return context.get_dummy_value()

    return types.none(_LANES, target, types.intp), emit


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

    def emit(_context: Any, builder: Any, _signature: Any, xs: Any) -> Any:
        return _halving(builder, xs[0], builder.fadd)

    return types.float64(value), emit


@extending.intrinsic
def lane_max(_typing: Any, value: Any) -> Any:

    def emit(_context: Any, builder: Any, _signature: Any, xs: Any) -> Any:
        def larger(x: Any, y: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", x, y), x, y)

        return _halving(builder, xs[0], larger)

    return types.float64(value), emit


@extending.intrinsic
def power_of_two(_typing: Any, rounded: Any) -> Any:

    def emit(_context: Any, builder: Any, _signature: Any, xs: Any) -> Any:
        integers = ir.VectorType(ir.IntType(64), WIDTH)
        exponent = builder.shl(builder.bitcast(xs[0], integers), integers([52] * WIDTH))
        return builder.bitcast(exponent, xs[0].type)

    return rounded(rounded), emit


@extending.intrinsic
def ones(_typing: Any, word: Any) -> Any:
    return word(word), lambda _context, builder, _signature, xs: builder.ctpop(xs[0])
