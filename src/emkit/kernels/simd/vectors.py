"""A vector of floats that kernels can use as they would a number.

Left to itself, LLVM keeps sums in memory, checks for overlap at run time and takes seconds to
compile each loop. With the vector spelled out, a kernel reads like the formula for one row and
runs for `ROWS` rows at once, in registers, on any processor that LLVM knows.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

from emkit.kernels.cache import CPU_FEATURES

_WIDE_REGISTERS = "+avx512f" in CPU_FEATURES

ROWS = 32 if _WIDE_REGISTERS else 8
"""The rows worked on at once: as many as let four running sums stay in registers."""

LANES = 8 if _WIDE_REGISTERS else 4
"""The components worked on at once, where each row has to be taken on its own."""

COLUMNS = 16 if _WIDE_REGISTERS else 8
"""The columns worked on at once, where a kernel takes one row at a time."""

SINGLES = 32 if _WIDE_REGISTERS else 16
"""The length of the one vector that is of float32: two registers."""


class Vector(types.Type):
    def __init__(self, length: int, number: Any = types.float64) -> None:
        self.length = length
        self.number = number
        super().__init__(f"vector{length}x{number}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.number).get_value_type(), vector.length))


def _indices(values: Any) -> Any:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(values)), list(values))


def _operands(context: Any, builder: Any, call: Any, values: Any) -> list[Any]:
    """The arguments of a call as vectors, with each plain number repeated."""
    blank = ir.Constant(context.get_value_type(call.return_type), None)

    def repeated(value: Any, given: Any) -> Any:
        number = context.cast(builder, value, given, call.return_type.number)
        first = builder.insert_element(blank, number, ir.IntType(32)(0))
        return builder.shuffle_vector(first, blank, _indices([0] * call.return_type.length))

    pairs = zip(values, call.args, strict=True)
    return [value if isinstance(given, Vector) else repeated(value, given) for value, given in pairs]


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    @infer_global(symbol)
    class Typing(AbstractTemplate):
        def generic(self, operands: tuple[Any, ...], _: Any) -> Any:
            vectors = {operand for operand in operands if isinstance(operand, Vector)}
            return signature(vectors.pop(), *operands) if len(vectors) == 1 else None

    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        # "contract" allows a fused multiply-add and nothing else: NaN and the order of sums are kept.
        return getattr(builder, instruction)(*_operands(context, builder, call, values), flags=["contract"])

    for pattern in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
        lower_builtin(symbol, *pattern)(lower)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


def _choice(comparison: str) -> Any:
    def choose(_: Any, a: Vector, b: Any, yes: Any, no: Any) -> Any:
        def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
            left, right, *outcomes = _operands(context, builder, call, values)
            return builder.select(builder.fcmp_ordered(comparison, left, right), *outcomes)

        return a(a, b, yes, no), lower

    return intrinsic(choose)


def _on_bits(instruction: str, operand: int) -> Any:
    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        count = call.return_type.length
        integers = ir.VectorType(ir.IntType(64), count)
        bits = getattr(builder, instruction)(builder.bitcast(values[0], integers), integers([operand] * count))
        return builder.bitcast(bits, values[0].type)

    return intrinsic(lambda _, vector: (vector(vector), lower))


if_greater = _choice(">")
"""if_greater(a, b, yes, no) is `yes if a > b else no`, lane by lane."""
if_equal = _choice("==")
into_exponent = _on_bits("shl", 52)
"""Move the lowest bits of each number into the place of its exponent."""
exponent_bits = _on_bits("lshr", 52)
fraction_bits = _on_bits("and_", (1 << 52) - 1)
with_exponent_of_one = _on_bits("or_", 1023 << 52)
with_exponent_of_2_52 = _on_bits("or_", (1023 + 52) << 52)


def _address(context: Any, builder: Any, call: Any, values: Any, vector: Vector) -> Any:
    array_type, index_type = call.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    index = [
        context.cast(builder, value, given, types.intp)
        for value, given in zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True)
    ]
    first = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(first, context.get_value_type(vector).as_pointer())


def _makers(length: int, number_type: Any = types.float64) -> tuple[Any, Any]:
    vector = Vector(length, number_type)

    def load(_: Any, array: Any, index: Any) -> Any:
        def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
            return builder.load(_address(context, builder, call, values, vector), align=number_type.bitwidth // 8)

        return vector(array, index), lower

    def repeat(_: Any, number: Any) -> Any:
        return vector(number), lambda context, builder, call, values: _operands(context, builder, call, values)[0]

    return intrinsic(load), intrinsic(repeat)


rows_at, in_every_row = _makers(ROWS)
"""rows_at(array, (j, i)) is array[j, i : i + ROWS], with no check of the bounds."""
lanes_at, in_every_lane = _makers(LANES)
"""lanes_at(array, (j, c)) is array[j, c : c + LANES], with no check of the bounds."""
columns_at, in_every_column = _makers(COLUMNS)
"""columns_at(array, (i, j)) is array[i, j : j + COLUMNS], with no check of the bounds."""
singles_at, in_every_single = _makers(SINGLES, types.float32)
"""singles_at(array, (i, j)) is array[i, j : j + SINGLES], with no check of the bounds."""


def _store(_: Any, array: Any, index: Any, vector: Vector) -> Any:
    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, call, values, vector), align=vector.number.bitwidth // 8)

    return types.void(array, index, vector), lower


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        terms = values[0]
        while (count := terms.type.count) > 1:
            low = builder.shuffle_vector(terms, terms, _indices(range(count // 2)))
            high = builder.shuffle_vector(terms, terms, _indices(range(count // 2, count)))
            terms = combine(builder, low, high)
        return builder.extract_element(terms, ir.IntType(32)(0))

    return intrinsic(lambda _, vector: (vector.number(vector), lower))


def _positive_mask(_: Any, vector: Vector) -> Any:
    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        positive = builder.fcmp_ordered(">", values[0], ir.Constant(values[0].type, None))
        return builder.zext(builder.bitcast(positive, ir.IntType(vector.length)), ir.IntType(64))

    return types.int64(vector), lower


def _on_mask(emit: Callable[[Any, Any], Any]) -> Any:
    return intrinsic(lambda _, mask: (mask(mask), lambda context, builder, call, values: emit(builder, *values)))


store = intrinsic(_store)
"""store(array, (j, i), vector) writes array[j, i : i + its length]."""
total = _reduction(lambda builder, a, b: builder.fadd(a, b))
"""The sum of a vector's numbers, in a fixed order."""
greatest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
"""The largest of a vector's numbers."""
positive_mask = intrinsic(_positive_mask)
"""An integer whose bit i is set if number i of a vector is positive."""
lowest_bit = _on_mask(lambda builder, mask: builder.cttz(mask, ir.IntType(1)(1)))
"""The position of the lowest set bit of a non-zero integer."""
count_bits = _on_mask(lambda builder, mask: builder.ctpop(mask))
