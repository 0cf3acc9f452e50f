"""Where a table's entries lie in another table that shares some of its variables. The last variable is fastest."""

from cumulant.numerics.kernels import Ints, Longs, inner, u

Span = tuple[int, int]  # where a scope begins and ends in `scopes`


@inner
def align(source: Span, table: Span, v: int, states: Ints, scopes: Ints, strides: Ints, index: Ints) -> int:
    """Set `index` to where each entry of `table` lies in `source`, whose other variables are held at state 0.

    Returns the stride of the variable v in `source`. `strides` has a 0 for each variable, before and after.
    """
    stride = 1
    for k in range(source[1] - 1, source[0] - 1, -1):
        strides[scopes[k]] = stride
        stride *= states[scopes[k]]
    index[0], size = 0, 1
    for k in range(table[1] - 1, table[0] - 1, -1):
        for state in range(1, states[scopes[k]]):
            shift, copy = state * strides[scopes[k]], state * size
            for i in range(size):
                index[u(copy + i)] = index[u(i)] + shift
        size *= states[scopes[k]]
    stride = strides[v]
    for k in range(source[0], source[1]):
        strides[scopes[k]] = 0
    return stride


@inner
def span(start: Longs, row: int) -> Span:
    return start[row], start[row + 1]
