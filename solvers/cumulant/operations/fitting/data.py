"""Reading the rows of a fit, a block at a time."""

import numpy as np

from cumulant.errors import BudgetTooSmall, InvalidRequest
from cumulant.learning.counting import Counter, Data
from cumulant.model import slots
from cumulant.model.graph import Graph
from cumulant.model.model import Model
from cumulant.numerics.kernels import IntRows
from cumulant.operations.request.rows import Rows
from cumulant.solving.driver import Driver

_BLOCK = 500_000  # slots counted at a time
_BYTES_PER_CELL = 12  # of a row with gaps, with its copies


def read(model: Model, graph: Graph, rows: Rows, driver: Driver, most: int = 0) -> tuple[Data, IntRows]:
    """The data on `graph`, whose further variables are hidden, and up to `most` evenly spaced rows as they are.

    A row that `graph` makes impossible is refused.
    """
    counter, impossible = Counter(graph), np.flatnonzero(slots.logs(graph) == -np.inf)
    size, total, cells = max(_BLOCK // (graph.variable_count + graph.factor_count + 1), 1), 0, 0
    partial, places, kept = [], [], [np.empty((0, graph.variable_count), np.int32)]
    for block in rows.blocks(size):
        if total and driver.interruption():
            raise BudgetTooSmall(f"budget.seconds: the request ended after {total:,} rows were read. Raise the budget.")
        if len(block) < graph.variable_count:
            block = np.pad(block, ((0, graph.variable_count - len(block)), (0, 0)), constant_values=-1)
        has_gap = block.min(axis=0, initial=0) < 0
        counter.add(block[:, ~has_gap] if has_gap.any() else block)
        if len(impossible) and (Counter(graph).add(block) if has_gap.any() else counter).counts[impossible].any():
            _refuse(model, block, impossible, rows.path, total)
        partial.append(block.T[has_gap])
        places.append(total + np.flatnonzero(has_gap))
        cells += partial[-1].size
        driver.allowance().require(_BYTES_PER_CELL * cells, "keeping the rows that have gaps")
        if most:
            spacing = -(-rows.count // most)
            kept.append(block.T[-total % spacing :: spacing].copy())
        total += block.shape[1]
    data = Data(total, counter.counts.astype(np.float64), np.concatenate(partial), np.concatenate(places))
    return data, np.concatenate(kept)


def _refuse(model: Model, block: IntRows, impossible: np.ndarray, path: str, first: int) -> None:
    counter = Counter(model.graph)
    for row in range(block.shape[1]):
        for slot in impossible[counter.add(block[:, row : row + 1]).counts[impossible] > 0]:
            cell = slots.described(model, slot)
            raise InvalidRequest(f"{path}[{first + row}]: has {cell}, which the model makes impossible.")
