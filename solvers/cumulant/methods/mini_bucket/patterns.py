"""Where the entries of a small table lie in a larger one, as offsets that the passes can follow in blocks."""

import numpy as np

from cumulant.methods.mini_bucket.partition import Regions
from cumulant.numerics.kernels import Floats, Ints, Longs, Out, bare_kernel, inner

BLOCK = 128  # entries in the innermost loop over a table, unless one variable has more
ONE, RUN, SCATTERED = 0, 1, 2  # what a block of a table meets in a table over some of its variables


@bare_kernel
def address(
    regions: Regions, states: Ints, begin: int, end: int, pattern: Out[Longs], patterns: Out[Ints],
    seen: Out[Longs], stride: Out[Longs],
) -> int:  # fmt: skip
    """Work out which entry of each input meets each entry of its region. Returns where it ran out of room, or `end`.

    A pattern is: its kind, the block's length, the counts of offsets for the axes that the input has and lacks, the
    input's size, and then those offsets: within a block, of blocks in the input, in the region, and of repeats. Its
    key comes before it. `seen` is a cache of patterns, and its last entry is how much of `patterns` is in use.
    """
    for item in range(begin, end):
        scope = regions.scopes[regions.scope_begin[regions.taker[item]] :]
        arity, size = regions.arity[regions.taker[item]], 1
        part = regions.scopes[regions.part_begin[item] :]
        for axis in range(regions.part_arity[item] - 1, -1, -1):
            stride[part[axis]] = size
            size *= states[part[axis]]
        key, code, length, kept, repeats, outer, absent, running = seen[-1], 0, 1, 1, 1, 0, True, True
        if key + 2 * arity + 1 > len(patterns):
            return item
        for axis in range(arity - 1, -1, -1):
            step, count = stride[scope[axis]], states[scope[axis]]
            stride[scope[axis]] = 0
            patterns[key + 2 * axis], patterns[key + 2 * axis + 1] = count, step
            code = ((code ^ (code >> 31)) + step * 1021 + count) * 0x2545F4914F6CDD1D
            if outer == 0 and axis > 0 and (length == 1 or length * count <= BLOCK):
                absent, running, length = absent and step == 0, running and step == length, length * count
            else:
                outer = max(outer, axis + 1)
                kept, repeats = (kept * count, repeats) if step else (kept, repeats * count)
        patterns[key + 2 * arity] = arity
        start, slot = key + 2 * arity + 1, (code >> 40) % (len(seen) - 1)
        same = 0
        while seen[slot] and same <= 2 * arity and patterns[seen[slot] - 1 - same] == patterns[start - 1 - same]:
            same += 1
        if same <= 2 * arity:
            inside = start + 5
            if inside + length + 2 * kept + repeats > len(patterns):
                return item
            seen[slot], seen[-1] = start, inside + length + 2 * kept + repeats
            patterns[start] = ONE if absent else RUN if running else SCATTERED
            patterns[start + 1], patterns[start + 2], patterns[start + 3] = length, kept, repeats
            patterns[start + 4] = size
            for which in range(4):
                offsets = patterns[inside + (length + (which - 1) * kept if which else 0) :]
                offsets[0], filled, place = 0, 1, 1
                for axis in range(arity - 1, -1, -1):
                    count, step = patterns[key + 2 * axis], patterns[key + 2 * axis + 1]
                    if which == (0 if axis >= outer else 3 if step == 0 else min(max(which, 1), 2)):
                        for k in range(filled * (count - 1)):
                            offsets[filled + k] = offsets[k] + (step if which < 2 else place)
                        filled *= count
                    place *= count
        pattern[item] = seen[slot]
    return end


@inner
def add(table: Floats, term: Floats, scale: float, pattern: Ints, block: Floats) -> None:
    """table += scale · term, where `term` is over some of the table's variables."""
    kind, length, kept, repeats, inside = pattern[0], pattern[1], pattern[2], pattern[3], pattern[5:]
    for index in range(length, length + kept):
        source = term[inside[index] :]
        if kind == ONE:
            value = source[0]
            for k in range(length):
                block[k] = value
        elif kind == SCATTERED:
            for k in range(length):
                block[k] = source[np.uint32(inside[k])]
        if kind != RUN:
            source = block
        for repeat in range(length + 2 * kept, length + 2 * kept + repeats):
            target = table[inside[index + kept] + inside[repeat] :]
            for k in range(length):
                target[k] += scale * source[k]


@inner
def marginalise(table: Floats, result: Floats, pattern: Ints, block: Floats) -> None:
    kind, length, kept, repeats, inside = pattern[0], pattern[1], pattern[2], pattern[3], pattern[5:]
    for k in range(pattern[4]):
        result[k] = 0.0
    for index in range(length, length + kept):
        target = result[inside[index] :]
        sums = target if kind == RUN else block
        for k in range(length):
            block[k] = 0.0
        for repeat in range(length + 2 * kept, length + 2 * kept + repeats):
            source = table[inside[index + kept] + inside[repeat] :]
            for k in range(length):
                sums[k] += source[k]
        if kind == ONE:
            total = 0.0
            for k in range(length):
                total += block[k]
            target[0] += total
        elif kind == SCATTERED:
            for k in range(length):
                target[np.uint32(inside[k])] += block[k]
