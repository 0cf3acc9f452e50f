"""The loops of generalised belief propagation."""

import math
from typing import NamedTuple

import numpy as np

from cumulant.numerics.kernels import Floats, Ints, Longs, Out, kernel

LOG_FLOOR = -690.0


class RegionGraph(NamedTuple):
    """Where each region's numbers lie. Link k joins an inner region to the outer one `links[k]`."""

    inner_start: Longs
    link_start: Longs
    links: Ints
    message_start: Longs
    outer_start: Longs
    map_start: Longs
    maps: Ints  # for each link, the inner entry that each outer entry agrees with
    counting: Floats


@kernel
def agree(
    regions: Ints, shape: RegionGraph, holds: Floats, anchors: Floats, messages: Out[Floats], inner: Out[Floats],
    outer: Out[Floats], work: Out[Floats],
) -> float:  # fmt: skip
    """Give each inner region in turn its best belief, and rescale the outer beliefs to match. Returns the residual.

    `holds` says how much of each negative counting number has its entropy linearised at the anchor.
    """
    inner_start, link_start, links, message_start, outer_start, map_start, maps, counting = shape
    residual = 0.0
    for region in regions:
        anchor, size = inner_start[region], inner_start[region + 1] - inner_start[region]
        begin, count = link_start[region], link_start[region + 1] - link_start[region]
        # `work` holds the log-belief, the belief, and then for each link the marginal and its logarithm.
        for state in range(size):
            work[state] = holds[region] * anchors[anchor + state]
        for link in range(count):
            own, message = 2 * size * (link + 1), message_start[region] + link * size
            first, where = outer_start[links[begin + link]], map_start[begin + link]
            for state in range(size):
                work[own + state] = 1e-300
            for entry in range(outer_start[links[begin + link] + 1] - first):
                work[np.uint64(own + maps[np.uint64(where + entry)])] += outer[np.uint64(first + entry)]
            for state in range(size):
                work[own + size + state] = math.log(work[own + state])
                work[state] += work[own + size + state] - messages[message + state]
        peak, mass = -np.inf, 0.0
        for state in range(size):
            work[state] /= count + counting[region] + holds[region]
            peak = max(peak, work[state])
        for state in range(size):
            work[size + state] = math.exp(max(work[state] - peak, LOG_FLOOR))
            mass += work[size + state]
        log_mass = math.log(mass)
        for state in range(size):
            work[state], work[size + state] = max(work[state] - peak, LOG_FLOOR) - log_mass, work[size + state] / mass
            inner[anchor + state] = work[state]
        for link in range(count):
            own, message = 2 * size * (link + 1), message_start[region] + link * size
            first, where = outer_start[links[begin + link]], map_start[begin + link]
            for state in range(size):
                messages[message + state] += work[state] - work[own + size + state]
                residual = max(residual, abs(work[size + state] - work[own + state]))
                work[own + state] = work[size + state] / work[own + state]
            for entry in range(outer_start[links[begin + link] + 1] - first):
                outer[np.uint64(first + entry)] *= work[np.uint64(own + maps[np.uint64(where + entry)])]
    return residual


@kernel
def spread(
    homes: Ints, outer_start: Longs, map_start: Longs, maps: Ints, table_start: Longs, scales: Floats, tables: Floats,
    outer: Out[Floats],
) -> None:  # fmt: skip
    """Add each small table, scaled, to the table of its outer region."""
    for item in range(len(homes)):
        first, where, table = outer_start[homes[item]], map_start[item], table_start[item]
        for entry in range(outer_start[homes[item] + 1] - first):
            outer[np.uint64(first + entry)] += scales[item] * tables[np.uint64(table + maps[np.uint64(where + entry)])]
