"""A batch's results, kept as rows of numbers where the circuit gave them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from cumulant.errors import CumulantError
from cumulant.numerics.kernels import FloatRows
from cumulant.operations.batches.compiled_cases import CompiledCases
from cumulant.operations.outputs.asked import InferResult
from cumulant.operations.outputs.belief_table import fill
from cumulant.operations.outputs.results import as_dict, optional
from cumulant.solving.diagnostics import Diagnostics

_NOT_ATTEMPTED = {
    "code": "not_attempted",
    "detail": "The batch ended before this case. Send it again, or raise budget.seconds.",
}
NOT_ATTEMPTED_JSON = orjson.dumps({"problem": _NOT_ATTEMPTED})
_END_OF_CASE = b"\2"  # like a template's gaps, never in JSON
_NUMBERS_AT_ONCE = 20_000  # their text stays in the processor's cache


@dataclass
class CaseResult(InferResult):
    id: str | int | None = optional()
    problem: None = optional()


@dataclass
class CaseProblem:
    problem: dict[str, Any]  # "code" and "detail", as in a problem document
    id: str | int | None = optional()


@dataclass
class Counts:
    exact: int
    approximate: int
    failed: int
    not_attempted: int


class CaseResults(Sequence[CaseResult | CaseProblem]):
    """In the order of the cases. `problem` is None for each that was answered."""

    def __init__(self, ids: list[Any], compiled: CompiledCases, first: int = 0) -> None:
        """The cases that are added are numbered from `first`."""
        self.ids, self._compiled, self._first = ids, compiled, first
        self._rows = np.empty((0, compiled.width))
        self.has_row = np.zeros(len(ids), np.bool_)
        self._others: dict[int, CaseResult | CaseProblem] = {}
        self._row_seconds = 0.0
        self._seconds_each: float | None = None

    def add_rows(self, cases: np.ndarray, rows: FloatRows, seconds: float) -> None:
        if not len(self._rows):
            self._rows = np.empty((len(self.ids), self._compiled.width))
        self._rows[cases - self._first], self.has_row[cases - self._first] = rows, True
        self._row_seconds += seconds

    def add_result(self, case: int, result: InferResult) -> None:
        case -= self._first
        self._others[case] = CaseResult(**vars(result), id=self.ids[case])

    def add_problem(self, case: int, error: CumulantError) -> None:
        case -= self._first
        self._others[case] = CaseProblem(error.extra | {"code": error.code, "detail": error.detail}, self.ids[case])

    def drop_from_the_first_not_attempted(self) -> None:
        attempted = self.has_row.copy()
        attempted[list(self._others)] = True
        count = len(self) if attempted.all() else int(attempted.argmin())
        self.ids, self.has_row = self.ids[:count], self.has_row[:count]
        self._others = {case: other for case, other in self._others.items() if case < count}

    def counts(self, outputs: set[str]) -> Counts:
        """A case is exact if all of `outputs` are."""
        answered = [other for other in self._others.values() if isinstance(other, CaseResult)]
        exact = sum(outputs.issubset(result.diagnostics.exact_outputs) for result in answered)
        rows, others = int(self.has_row.sum()), len(self._others)
        return Counts(rows + exact, len(answered) - exact, others - len(answered), len(self) - rows - others)

    def blocks(self) -> dict[str, FloatRows]:
        """The circuit's numbers for each output, with NaN in the other cases. A bracket's error is left out."""
        if not self.has_row.any():
            return {}
        self._rows[~self.has_row] = np.nan
        blocks = {output: self._rows[:, own] for output, own in self._compiled.columns.items()}
        return {output: own[:, :3] if output.startswith("log_") else own for output, own in blocks.items()}

    def without_rows(self) -> list[int]:
        return np.flatnonzero(~self.has_row).tolist()

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> Any:
        case = range(len(self))[index]
        if isinstance(case, range):
            return [self[each] for each in case]
        if self.has_row[case]:
            found = self._compiled.fields(self._rows[case])
            return CaseResult(diagnostics=self._row_diagnostics(), id=self.ids[case], **found)
        return self._others.get(case) or CaseProblem(dict(_NOT_ATTEMPTED), self.ids[case])

    def __repr__(self) -> str:
        return f"<CaseResults of {len(self)} cases>"

    def json(self) -> bytes:
        bodies = self._bodies() or [b""]
        bodies[0] = b"[" + bodies[0]
        bodies[-1] += b"]"
        return b",".join(bodies)

    def lines(self) -> bytes:
        return b"\n".join([*self._bodies(), b""])

    def _bodies(self) -> list[bytes]:
        bodies = [NOT_ATTEMPTED_JSON] * len(self)
        cases = np.flatnonzero(self.has_row)
        if len(cases):
            shape = self._compiled.template() | {"diagnostics": as_dict(self._row_diagnostics())}
            template, step = orjson.dumps(shape) + _END_OF_CASE, _NUMBERS_AT_ONCE // self._compiled.width + 1
            for some in np.split(cases, range(step, len(cases), step)):
                written = fill(template, self._rows[some], len(some)).split(_END_OF_CASE)
                for case, body in zip(some.tolist(), written, strict=False):
                    bodies[case] = body
        for case, name in enumerate(self.ids):
            if case in self._others:
                bodies[case] = orjson.dumps(as_dict(self._others[case]), option=orjson.OPT_SERIALIZE_NUMPY)
            elif name is not None:
                bodies[case] = b'{"id":%b,%b' % (orjson.dumps(name), bodies[case][1:])
        return bodies

    def _row_diagnostics(self) -> Diagnostics:
        if self._seconds_each is None:
            self._seconds_each = float(f"{self._row_seconds / self.has_row.sum():.2g}")
        return Diagnostics(
            "exact", list(self._compiled.outputs), self._seconds_each, [], [], {}, self._compiled.sources
        )
