"""A graph drawn without crossings on the plane, or a lattice drawn on a torus.

Edge e has the darts 2e, from `ends[e, 0]`, and 2e + 1 back. A drawing is the dart that follows each around its face.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph

from cumulant.numerics import ragged
from cumulant.numerics.kernels import Longs, Out, kernel
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing, aside

_LONGEST_FACE = 6  # of a lattice: the honeycomb's
_WALKS_AN_EDGE = 40  # more than any lattice has, so a graph with hubs is dropped early
_PLANARITY_EDGE = 20 * costs.PYTHON_ITEM


def components(one: NDArray, other: NDArray, count: int) -> tuple[int, NDArray]:
    """How many the graph with these edges has, and each vertex's."""
    return csgraph.connected_components(coo_array((np.ones(len(one)), (one, other)), (count, count)), directed=False)


def two_colouring(one: NDArray, other: NDArray, differ: NDArray | bool, count: int) -> NDArray | None:
    """A bit for each vertex, such that just the edges marked `differ` join unequal ones. None if there is none."""
    _, label = components(
        np.append(2 * one, 2 * one + 1), np.append(2 * other + differ, 2 * other + 1 - differ), 2 * count
    )
    return None if (label[::2] == label[1::2]).any() else label[::2] > label[1::2]


def orbits(following: NDArray) -> tuple[int, NDArray]:
    return components(np.arange(len(following)), following, len(following))


def embed(ends: NDArray, count: int, seconds: float) -> Pausing[Longs | None]:
    """For a graph with no loops and no edge twice. The test of planarity is made only if it fits in `seconds`."""
    if len(ends) > 3 * count:
        return None
    cycles = yield from _shortest_cycles(ends, count)
    if len(cycles) and (following := _glue(cycles, ends.ravel())) is not None:
        used = len(np.unique(ends))
        pieces = components(ends[:, 0], ends[:, 1], count)[0] - (count - used)
        is_surface = orbits(following[np.arange(len(following)) ^ 1])[0] == used
        if is_surface and used - len(ends) + orbits(following)[0] >= 2 * pieces - 2:  # Euler: one handle at most
            return following
    girth = cycles.shape[1]
    if len(ends) * (girth - 2) > girth * count or len(ends) * _PLANARITY_EDGE > seconds:
        return None
    return (yield from aside(lambda: _planar(ends, count)))


def _shortest_cycles(ends: NDArray, count: int) -> Pausing[NDArray]:
    """Each as a row of darts. With no rows, the width is a lower bound on their length."""
    tail = ends.ravel().astype(np.int32)
    start, leaving = ragged.group_by(tail, count)
    walks = np.arange(0, len(tail), 2, dtype=np.int32)[:, None]  # each cycle starts along its first edge
    while walks.shape[1] < _LONGEST_FACE:
        head = tail[walks[:, -1] ^ 1]
        if (degrees := np.diff(start)[head]).sum() > _WALKS_AN_EDGE * len(ends):
            break
        walks = np.column_stack([np.repeat(walks, degrees, axis=0), leaving[ragged.positions(start, head)]])
        walks = walks[(walks[:, -1] != walks[:, -2] ^ 1) & (walks[:, -1] > walks[:, 0] + 1)]
        if (is_closed := tail[walks[:, -1] ^ 1] == tail[walks[:, 0]]).any():
            return walks[is_closed]
        yield
    return np.empty((0, max(walks.shape[1] + 1, 3)), np.int32)


def _glue(cycles: NDArray, tail: NDArray) -> Longs | None:
    """Take the cycles as faces, turned so that no dart is in two. The darts left over go around the holes."""
    order = np.argsort(cycles.ravel() >> 1, kind="stable")
    darts, face = cycles.ravel()[order], order // cycles.shape[1]
    shared = np.flatnonzero(darts[1:] >> 1 == darts[:-1] >> 1)
    is_turned = two_colouring(face[shared], face[shared + 1], darts[shared] == darts[shared + 1], len(cycles))
    if is_turned is None or (np.diff(shared) == 1).any():
        return None
    faces, following = np.where(is_turned[:, None], cycles[:, ::-1] ^ 1, cycles), np.full(len(tail), -1)
    following[faces] = np.roll(faces, -1, axis=1)
    rest = np.flatnonzero(following < 0)
    following[rest[np.argsort(tail[rest ^ 1])]] = rest[np.argsort(tail[rest])]
    return following


def _planar(ends: NDArray, count: int) -> Longs | None:
    import networkx

    is_planar, drawing = networkx.check_planarity(networkx.Graph(ends.tolist()))
    if not is_planar:
        return None
    tail, head = ends.ravel().astype(np.int64), ends[:, ::-1].ravel().astype(np.int64)
    onward = [drawing[at][source]["ccw"] for source, at in zip(tail.tolist(), head.tolist(), strict=True)]
    order = np.argsort(tail * count + head)
    return order[np.searchsorted((tail * count + head)[order], head * count + onward)]


def spanning_forest(one: NDArray, other: NDArray, count: int, order: NDArray) -> Longs:
    """The edges that close no cycle when taken in this order."""
    low, high = np.minimum(one, other)[order].astype(np.int64), np.maximum(one, other)[order]
    _, first = np.unique(low * count + high, return_index=True)
    forest = csgraph.minimum_spanning_tree(coo_array((first + 1.0, (low[first], high[first])), (count, count)))
    return order[forest.data.astype(np.int64) - 1]


def forest_flow(one: NDArray, other: NDArray, supply: Longs) -> Longs:
    """The flow on each edge of a forest, from `one` to `other`, that carries off all but one supply of each tree."""
    flow, degree, edges = np.zeros(len(one), np.int64), *np.zeros((2, len(supply)), np.int64)
    _peel_flow(one.astype(np.int64), other.astype(np.int64), supply.copy(), degree, edges, flow)
    return flow


@kernel
def _peel_flow(
    one: Longs, other: Longs, supply: Out[Longs], degree: Out[Longs], edges: Out[Longs], flow: Out[Longs]
) -> None:
    """From the leaves inwards. `edges` holds a vertex's edges as their exclusive-or, enough to read the last."""
    for edge in range(len(one)):
        for vertex in (one[edge], other[edge]):
            degree[vertex], edges[vertex] = degree[vertex] + 1, edges[vertex] ^ edge
    for first in range(len(degree)):
        leaf = first
        while degree[leaf] == 1:
            edge = edges[leaf]
            flow[edge], inner = supply[leaf] if leaf == one[edge] else -supply[leaf], one[edge] + other[edge] - leaf
            supply[inner] += supply[leaf]
            degree[leaf], degree[inner], edges[inner], leaf = 0, degree[inner] - 1, edges[inner] ^ edge, inner
