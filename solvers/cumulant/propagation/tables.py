"""Messages with a number for each state, through tables of any shape."""

import math
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cumulant.model.graph import Graph, shape_classes
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats, IntRows, Ints, Longs
from cumulant.propagation.engine import Batch, Engine, log_sum_exp
from cumulant.propagation.schedule import plan
from cumulant.propagation.sweep_kernels import SMALLEST, TableRows, exchange_row, sweep_tables
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Allowance
from cumulant.structure.bands import WIDEST_SPREAD, Bands, find_bands

_WIDEST_BESIDE_ZEROS = 60.0  # zeros can leave only the unlikely terms of a sum
_FEWEST_SHARING = 256  # factors with one table that get batches of their own: fewer would leave lanes empty
_MATRIX_STATES = 48  # from which BLAS repays a call from Python for each row of factors
_KEPT_SHARE = 0.7  # of the memory, up to which the tables' weights are kept rather than made for each sweep
_RELATIVE_RESIDUAL = 1e-3  # a log-message below -1 / this is compared relatively, as it keeps fewer digits
_WORK_NUMBERS = 2**16  # in the scratch space of one batch, to stay in the cache


class Form(IntEnum):
    """How a factor's messages are computed."""

    LOGS = 0  # from logarithms: slow, and right at any strength
    OWN = 1  # from the weights of each factor's table
    SHARED = 2  # from the weights of one table
    BAND = 3


def slot_start(graph: Graph) -> Longs:
    """Where each factor starts in an array with a number for each state of each of its variables."""
    return ragged.starts(graph.states[graph.scopes])[graph.scope_start]


def spreads(values: Floats, start: Longs) -> Floats:
    """The largest less the smallest finite value of each row."""
    finite = values if values.min(initial=0) > -np.inf else np.where(values > -np.inf, values, np.inf)
    result = ragged.reduce_rows(np.maximum, values, start)
    result -= ragged.reduce_rows(np.minimum, finite, start)
    return result


def _may_diverge(graph: Graph) -> bool:
    """Zeros on a cycle can drive a log-message down for ever. Its change then counts only as much as the message."""
    return graph.has_zeros and len(graph.scopes) - graph.factor_count >= graph.variable_count


class LogBatch(Batch):
    def __init__(self, graph: Graph, factors: IntRows, rho: FloatRows, floor: float) -> None:
        self.graph, self.factors, self.rho, self._floor = graph, factors, rho, floor
        self.sizes = graph.states[graph.scope(factors[0, 0])]
        self.shape = tuple(self.sizes.tolist())
        slots = graph.scope_start[factors][:, None, :] + np.arange(len(self.shape))[:, None]
        self.first = graph.state_start[graph.scopes[slots]].astype(np.int32).reshape(-1, factors.shape[1])
        self._start = ragged.starts(self.sizes)
        # Renewing all of a factor's messages at once overshoots where there are over two and ρ is small.
        self._caution = 1 / (1 + max(1 - float(rho.min()), 0) * (len(self.shape) / 2 - 1))

    def _scales(self, rows: slice = slice(None)) -> FloatRows:
        return self.graph.weights[self.factors[rows]] / self.rho[rows]

    def _log_tables(self, rows: slice = slice(None)) -> NDArray:
        start = self.graph.table_start[self.graph.table_of[self.factors[rows]]]
        logs = self.graph.tables.take(start[:, None, :] + np.arange(math.prod(self.shape))[:, None])
        logs *= self._scales(rows)[:, None, :]
        return logs

    def _places(self, rows: slice) -> NDArray:
        """Where in the beliefs each number of these rows' messages belongs."""
        axes = ragged.row_of(self._start)
        return self.by_factor(self.first)[rows][:, axes] + (np.arange(len(axes)) - self._start[axes])[:, None]

    def _joint(self, tables: NDArray, cavities: NDArray, without: int = -1) -> NDArray:
        joint = tables.reshape(len(tables), *self.shape, -1)
        for axis, size in enumerate(self.shape):
            if axis != without:
                along = [size if other == axis else 1 for other in range(len(self.shape))]
                joint = joint + cavities[:, self._start[axis] : self._start[axis + 1]].reshape(len(tables), *along, -1)
        return joint

    def sweep(self, beliefs: Floats, step: float, backward: bool) -> float:
        residual, axes = 0.0, range(len(self.shape))
        all_places, all_tables = self._places(slice(None)), self._log_tables()
        for row in range(len(self.factors))[:: -1 if backward else 1]:
            places, messages = all_places[row], self.by_factor(self.messages)[row]
            cavities, parts = (beliefs[places] - messages)[None], []
            for axis in axes:
                joint = self._joint(all_tables[row : row + 1], cavities, without=axis)[0]
                message = log_sum_exp(joint, tuple(other for other in axes if other != axis))
                parts.append(message - message.max(axis=0))
            fresh = np.maximum(np.concatenate(parts), self._floor)
            change = fresh - messages
            weight = np.where(change < 0, np.exp(fresh), 1.0) if _may_diverge(self.graph) else 1.0
            residual = max(residual, float((np.abs(change) * weight / (1 - _RELATIVE_RESIDUAL * fresh)).max()))
            share = step * self._caution
            messages[:] = (1 - share) * messages + share * fresh
            np.add.at(beliefs, places, share * change * self.rho[row])
        return residual

    def log_joint(self, beliefs: Floats) -> NDArray:
        cavities = beliefs[self._places(slice(None))] - self.by_factor(self.messages)
        return self.by_factor(self._joint(self._log_tables(), cavities))

    def log_normaliser(self, beliefs: Floats) -> float:
        return float((self.rho * log_sum_exp(self.log_joint(beliefs), 1)).sum())


class WeightBatch(LogBatch):
    """The same sums, as products of weights. `pages` holds them, unless they are made afresh for each sweep."""

    reach = 0
    _pages: tuple[FloatRows, NDArray] | None = None

    def share_table(self, made: dict[tuple[int, float], tuple[FloatRows, NDArray]]) -> None:
        factor = int(self.factors[0, 0])
        key = int(self.graph.table_of[factor]), float(self.graph.weights[factor] / self.rho[0, 0])
        if key not in made:
            logs = self.graph.table(factor).reshape(-1, 1) / self.rho[0, 0]
            made[key] = np.exp(logs - logs.max()), logs.max()
        self._pages = made[key]

    def use_bands(self, bands: Bands) -> None:
        tables = self.graph.table_of[self.factors]
        weights, peaks = bands.weights(tables, self._scales())
        self.reach = int(bands.reach[tables[0, 0]])
        self._pages = np.ascontiguousarray(weights.transpose(1, 0, 2)).reshape(-1, tables.shape[1]), peaks

    def keep_tables(self) -> None:
        self._pages = self._weights()

    def _weights(self) -> tuple[FloatRows, NDArray]:
        if self._pages is not None:
            return self._pages
        logs = self._log_tables()
        peaks = logs.max(axis=1)
        logs -= peaks[:, None, :]
        return np.exp(logs, out=logs).reshape(-1, self.factors.shape[1]), peaks

    def _run(self, beliefs: Floats, step: float, backward: bool) -> tuple[float, FloatRows]:
        tables, peaks = self._weights()
        page_rows = len(tables) // len(self.factors) if peaks.ndim else 0
        work = np.empty((_work_rows(self.shape), self.factors.shape[1]))
        log_sums = np.empty(self.factors.shape)
        weighted = _may_diverge(self.graph)
        batch = TableRows(self.first, self.sizes, self.rho, self.messages, tables, page_rows, self.reach, weighted)
        if step and not page_rows and _is_matrix(self.shape):
            return _sweep_by_products(batch, beliefs, work, step, backward), log_sums
        residual = sweep_tables(batch, beliefs, work, log_sums, step, backward)
        return residual, log_sums if step else log_sums + peaks

    def sweep(self, beliefs: Floats, step: float, backward: bool) -> float:
        return self._run(beliefs, step * self._caution, backward)[0]

    def log_normaliser(self, beliefs: Floats) -> float:
        return float((self.rho * self._run(beliefs, 0.0, False)[1]).sum())


def _is_matrix(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and min(shape) >= _MATRIX_STATES


def _sweep_by_products(batch: TableRows, beliefs: Floats, work: FloatRows, step: float, backward: bool) -> float:
    """A row of factors that share a table T sends the messages T C₁ and Tᵀ C₀, for its cavities C."""
    matrix, first, total, residual = batch.tables.reshape(batch.shape), batch.shape[0], batch.shape.sum(), 0.0
    for row in range(len(batch.rho))[:: -1 if backward else 1]:
        exchange_row(batch, row, beliefs, work, 0.0)
        np.matmul(matrix, work[first:total], out=work[total : total + first])
        np.matmul(matrix.T, work[:first], out=work[total + first : 2 * total])
        work[total : 2 * total] += SMALLEST
        residual = max(residual, exchange_row(batch, row, beliefs, work, step))
    return residual


def _work_rows(shape: tuple[int, ...]) -> int:
    return 2 * sum(shape) + 2 * math.prod(shape[:-1]) + 8


class TableEngine(Engine[LogBatch]):
    def __init__(self, graph: Graph, allowance: Allowance) -> None:
        self.graph, self._allowance = graph, allowance
        largest = int(np.diff(graph.table_start).max(initial=0))
        self.message_count = sum(
            int(graph.states.take(graph.scopes[part]).sum()) for part in ragged.chunks(len(graph.scopes))
        )
        self.size = self._bare_size = (
            8 * self.message_count + 64 * graph.factor_count + 16 * len(graph.unary) + 32 * largest * allowance.threads
        )
        allowance.require(self._bare_size, "passing messages")
        self.bands = find_bands(graph)
        self._table_spreads = spreads(graph.tables, graph.table_start)
        self.log_beliefs = self.unary = graph.unary

    def _forms(self, rho: Floats | None) -> tuple[NDArray, Ints, float]:
        """Each factor's form, a tag that those of one batch have in common, and the lowest log-message."""
        graph = self.graph
        scales = graph.weights if rho is None else graph.weights / rho
        unary_spreads = spreads(graph.unary, graph.state_start)
        widest_safe = np.full(len(self._table_spreads), WIDEST_SPREAD)
        if graph.has_zeros:
            widest = max((self._table_spreads[graph.table_of] * np.abs(graph.weights)).max(), unary_spreads.max())
            if not (_may_diverge(graph) and widest <= _WIDEST_BESIDE_ZEROS):
                widest_safe[ragged.reduce_rows(np.minimum, graph.tables, graph.table_start) == -np.inf] = -1
        forms, tags = np.empty(graph.factor_count, np.int8), np.empty(graph.factor_count, np.int32)
        depth, uses = 1000 + unary_spreads.sum(), np.zeros(len(widest_safe), np.int32)
        for part in ragged.chunks(graph.factor_count):
            tables = graph.table_of[part].astype(np.intp)
            spread = np.abs(scales[part]) * self._table_spreads[tables]
            reach = self.bands.usable_reach(tables, scales[part])
            forms[part] = np.select([reach > 0, spread <= widest_safe[tables]], [Form.BAND, Form.OWN], Form.LOGS)
            tags[part] = len(Form) * reach + forms[part]
            depth += spread.sum()
            np.add.at(uses, tables, np.int32(1))
        fewest = np.where(np.diff(graph.table_start) >= _MATRIX_STATES**2, _FEWEST_SHARING // 16, _FEWEST_SHARING)
        often = np.flatnonzero((forms == Form.OWN) & (uses >= fewest)[graph.table_of])
        _, alike = ragged.distinct_rows(scales[often].view(np.int64), np.arange(len(often) + 1), graph.table_of[often])
        is_shared = np.bincount(alike, 1 / fewest[graph.table_of[often]]) >= 1
        shared, numbers = is_shared[alike], np.cumsum(is_shared)
        forms[often[shared]], tags[often[shared]] = Form.SHARED, len(Form) * numbers[alike[shared]] + Form.SHARED
        return forms, tags, -float(depth)

    def build(self, rho: Floats | None) -> Pausing[None]:
        graph, self.rho = self.graph, rho
        forms, tags, floor = self._forms(rho)
        yield
        examples, kinds = shape_classes(graph.states, graph.scope_start, graph.scopes, tags)
        del tags
        shapes = [tuple(graph.states[graph.scope(example)].tolist()) for example in examples]
        own = np.array([math.prod(shape) for shape in shapes]) @ (np.bincount(kinds) * (forms[examples] == Form.OWN))
        keeps = self._bare_size + 8 * own <= _KEPT_SHARE * self._allowance.memory
        self.size = self._bare_size + 8 * int(own) * keeps
        costs = np.array([_cost(shape, form, keeps) for shape, form in zip(shapes, forms[examples], strict=True)])
        work, lanes = costs.reshape(-1, 2).T
        yield
        schedule = plan(
            graph.scope_start, graph.scopes, graph.variable_count, kinds, work, lanes, self._allowance.threads
        )
        views = self._lay_out(schedule, lambda factors: sum(shapes[kinds[factors[0, 0]]]))
        ones = np.ones(max((factors.size for factors in schedule), default=0))
        shared_tables: dict[tuple[int, float], tuple[FloatRows, NDArray]] = {}

        def make(factors: IntRows) -> LogBatch:
            form = forms[factors[0, 0]]
            weights = ones[: factors.size].reshape(factors.shape) if rho is None else rho[factors]
            batch = (LogBatch if form == Form.LOGS else WeightBatch)(graph, factors, weights, floor)
            batch.messages = views[int(factors[0, 0])]
            if isinstance(batch, WeightBatch):
                if form == Form.BAND:
                    batch.use_bands(self.bands)
                elif form == Form.SHARED:
                    batch.share_table(shared_tables)
                elif keeps:
                    batch.keep_tables()
            return batch

        self.batches = yield from schedule.apply(make)
        self.loses_digits = bool((forms == Form.LOGS).any())
        self.log_beliefs = graph.unary.copy()

    def marginals(self) -> Floats:
        result, start = np.empty(len(self.log_beliefs)), self.graph.state_start
        for part in ragged.chunks(self.graph.variable_count):
            result[start[part.start] : start[part.stop]] = self._normalised(part)[0]
        return result

    def log_normalisers(self, part: slice) -> Floats:
        return self._normalised(part)[1]

    def _normalised(self, part: slice) -> tuple[Floats, Floats]:
        start = self.graph.state_start[part.start : part.stop + 1]
        return ragged.softmax(self.log_beliefs[start[0] : start[-1]], start - start[0])

    @property
    def _offset(self) -> float:
        return self.graph.constant

    @cached_property
    def _slot_start(self) -> Longs:
        return slot_start(self.graph)

    def shifts(self) -> Pausing[Floats]:
        start, result = self._slot_start, np.empty(len(self.messages))

        def write(batch: LogBatch) -> None:
            shifts = (batch.by_factor(batch.messages) * batch.rho[:, None, :]).transpose(0, 2, 1)
            windows = np.lib.stride_tricks.sliding_window_view(result, shifts.shape[2], writeable=True)
            windows[start[batch.factors]] = shifts

        yield from self.batches.apply(write)
        return result

    def _adopt(self, batch: LogBatch, shifts: Floats) -> None:
        places = self._slot_start[batch.factors][:, None, :] + np.arange(batch.sizes.sum())[:, None]
        batch.by_factor(batch.messages)[:] = shifts[places] / batch.rho[:, None, :]


def _cost(shape: tuple[int, ...], form: Form, keeps: bool) -> tuple[float, int]:
    """The work for one factor in rough nanoseconds, and the most lanes."""
    entries = math.prod(shape)
    if form == Form.LOGS:
        return 8.0 * len(shape) * entries, 4096
    if form == Form.SHARED and _is_matrix(shape):
        return 4.0 * sum(shape) + 0.1 * entries, 64
    lanes = min(max(_WORK_NUMBERS // _work_rows(shape), 1), 64 if form == Form.OWN else 128)
    per_entry = (
        0 if form == Form.BAND else 0.15 + 3 / lanes if form == Form.SHARED else 0.4 + 3 / lanes + 4 * (not keeps)
    )
    return 4.0 * sum(shape) + per_entry * entries, lanes
