"""Sums of short rows of tables, a different row for each particle, as one value of 64 floats inside a kernel.

One load fetches a particle's whole row, where a gather would fetch an entry. The sum is transposed once, at the end.
It holds rows of two for all 32 particles, or rows of eight for eight of them.
"""

from typing import Any

from llvmlite import ir
from numba import types

from cumulant.numerics.lanes import intrinsic
from cumulant.numerics.wide import WIDTH, VectorType, address, multiply_add, shuffled, spread

_SIZE = 64
_sums = VectorType(_SIZE)
_INT, _LONG = ir.IntType(32), ir.IntType(64)


def _floats(length: int) -> Any:
    return ir.VectorType(ir.FloatType(), length)


@intrinsic
def no_rows(typing: Any) -> Any:
    return _sums(), lambda context, builder, signature, arguments: _floats(_SIZE)(None)


def _adder(length: int) -> Any:
    def add(typing: Any, sums: Any, weight: Any, tables: Any, offset: Any, index: Any, first: Any) -> Any:
        """Add `weight` times the rows that start at `tables[offset + index[first + particle]]`."""

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            rows, row = [], _floats(length)
            origin = address(context, builder, tables, arguments[2], arguments[3], row.element)
            for particle in range(_SIZE // length):
                place = address(context, builder, index, arguments[4], builder.add(arguments[5], _LONG(particle)), _INT)
                start = builder.gep(origin, [builder.zext(builder.load(place, typ=_INT), _LONG)])
                rows.append(builder.load(builder.bitcast(start, row.as_pointer()), align=4, typ=row))
            while len(rows) > 1:
                pairs = zip(rows[::2], rows[1::2], strict=True)
                rows = [shuffled(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
            return multiply_add(builder, spread(builder, arguments[1], _SIZE), rows[0], arguments[0])

        return _sums(_sums, types.float32, tables, types.int64, index, types.int64), emit

    return intrinsic(add)


def _storer(length: int) -> Any:
    def store(typing: Any, rows: Any, first: Any, sums: Any) -> Any:
        """Write entry a of each particle's row to `rows[first + a * WIDTH + particle]`."""

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            for entry in range(length):
                column = shuffled(builder, arguments[2], arguments[2], range(entry, _SIZE, length))
                position = builder.add(arguments[1], _LONG(entry * WIDTH))
                builder.store(column, address(context, builder, rows, arguments[0], position, column.type), align=4)
            return context.get_dummy_value()

        return types.none(rows, types.int64, _sums), emit

    return intrinsic(store)


add_twos, store_twos = _adder(2), _storer(2)
add_eights, store_eights = _adder(8), _storer(8)
