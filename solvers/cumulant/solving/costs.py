"""The cost model: how long the machine takes over each kind of work.

These figures only decide what to try and how much time to keep back. No proof depends on them.
"""

import functools
import sys
import time

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Graph

# In seconds, on a modest core.
BLAS_PRODUCT = 2e-11  # a multiplication in dense linear algebra
BEAM_STATE = 1.5e-8  # a state that a beam has room for, at one column
TRELLIS_ENTRY = 4e-10  # a state in one pass over a trellis
GATHERED_ENTRY = 1e-8  # an entry reached through an index
SWEPT_ENTRY = 2e-8  # an entry in one sweep of a kernel that takes its exponential
NUMPY_ENTRY = 1e-7  # an entry through a chain of NumPy operations
SORTED_ITEM = 3e-7  # an item sorted and grouped with its equals
SPIN_FLIP, SPIN_COUPLING = 8e-10, 4.5e-11  # for each particle of a Monte Carlo sweep over spins
PAIRED_COUPLING = 2.5e-11  # where two spins share each load
DRAWN_VARIABLE, DRAWN_STATE = 1e-9, 5e-10  # the same over tables
DRAWN_ROW, DRAWN_PARENT = 6e-10, 8e-11  # eight states of a table, and each variable that picks the row
COUNTED_TERM = 5e-10  # a table at which a particle's entry is counted
PROPAGATED_ENTRY = 2e-9  # an entry in one sweep of belief propagation
COPIED_STATE, WEIGHED_PARTICLE = 3e-9, 1.5e-8  # in resampling
SWEPT_PARTICLE, SETTLED_PARTICLE = 8e-9, 1.5e-7  # its bookkeeping, in each sweep and at the end of a run
SAMPLING_STAGE = 8e-5  # the calls around one stage of a Monte Carlo run
PYTHON_ITEM = 4e-6  # an item that needs Python objects of its own, such as a clause or a named factor
SET_UP_SLOT = 1.5e-7  # a state or a place in a scope, before a solver's first step
FITTED_SLOT = 1e-6  # the same, through all the iterations of a simple fit
PLANNED_SLOT = 1.5e-6  # the same, while a bound's regions are chosen
CIRCUIT_VARIABLE, CIRCUIT_ENTRY = 6e-5, 3e-8  # to compile a circuit
WRITTEN_NUMBER = 1e-7  # a number written as JSON
WRITTEN_ROW, WRITTEN_RESULT = 2e-6, 6e-5  # a case of a batch apart from its numbers, as a row or as a whole result

# Contraction, in units of about a nanosecond. `unit_seconds` measures the unit on this machine.
CALL = 50.0  # to start a product
DIRECT = 0.45  # for each multiplication done one at a time
TRAFFIC = 0.25  # for each entry read or written
PACKING = 0.35  # for each entry copied to or from a matrix
MATRIX = 0.03  # for each multiplication inside a matrix product
FRESH = 5.0  # for each entry of new memory: from under 1 to over 15 where a virtual machine must fetch the page
LOG_SUM = 6.0  # for each term summed in the log domain
LOG_MAX = 1.2
RUN = 100_000.0  # to start a run
LEAF = 8.0  # for each entry of a leaf
ROTATION = 14.0  # for each move tried in annealing a tree
ANNEALING = 400_000.0  # to start annealing
TREE_NODE = 50.0  # for each node, to make a tree afresh
STEP = 25e6  # between pauses
SPLITTING = 2e7  # a run that costs less is not worth splitting into components
USUAL_UNIT = 1e-9
_PROBE_UNITS = 300_000.0
_probe_clock = time.perf_counter if sys.platform == "win32" else time.thread_time  # there it moves in steps of 16 ms


def question(graph: Graph) -> float:
    """Seconds for an exact answer on a small model, without a circuit."""
    return 1.5e-3 + 1e-5 * graph.variable_count


def greedy_order(graph: Graph) -> float:
    """Seconds for one elimination order of a small model."""
    return 3e-4 + 5e-6 * graph.variable_count


def simplifying(graph: Graph, wants: str) -> float:
    """The cost of a run above which it pays to simplify first. More can go when only log Z is wanted."""
    return (3 if wants == "log_z" else 12) * (1e6 + 60.0 * graph.entry_start[-1] + 1000.0 * graph.factor_count)


def seconds(cost: float) -> float:
    """A short run is not worth the probe."""
    return cost * (unit_seconds() if cost > 3e7 else USUAL_UNIT)


def product_cost(work: NDArray, traffic: NDArray) -> NDArray:
    """Of `work` multiplications on three tables with `traffic` entries between them."""
    return CALL + TRAFFIC * traffic + np.minimum(DIRECT * work, PACKING * traffic + MATRIX * work)


@functools.cache
def unit_seconds() -> float:
    """From the best of a few runs of the two things that products do: gather entries and multiply small matrices."""
    table, where = np.ones(1 << 16), np.arange(1 << 16).reshape(256, 256).T.ravel()
    tiles, result = np.ones((2, 16, 64, 64))
    best = np.inf
    for _ in range(5):
        begin = _probe_clock()
        np.take(table, where, out=tiles.reshape(-1), mode="wrap")
        np.matmul(tiles, tiles[0], out=result)
        best = min(best, _probe_clock() - begin)
    return max(best, 1e-5) / _PROBE_UNITS
