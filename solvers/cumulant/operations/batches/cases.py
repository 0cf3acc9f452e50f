"""The cases of a batch, from a list or from a table, as rows of log-likelihoods."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import CumulantError, InvalidRequest, TooLarge
from cumulant.formats.json_text import Runs
from cumulant.model import fields
from cumulant.model.evidence import log_likelihoods, state_position
from cumulant.model.interventions import Settings, settings
from cumulant.model.model import Model
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats
from cumulant.operations.request.rows import Table

MAX_CASES = 1_000_000
_CASE_FIELDS = dict.fromkeys(["id", "evidence", "likelihoods", "interventions", "beta"]).keys()
_PLAIN_STATES = frozenset({str, int})


class Cases:
    """A fault in one case goes into `faults`, and harms no other. `shared` is evidence that every case has."""

    def __init__(self, model: Model, count: int, shared: Floats | None, path: str) -> None:
        if count > MAX_CASES:
            raise TooLarge(f"{path}: there are {count:,} cases, and the limit is {MAX_CASES:,}. Send several batches.")
        self.count, self.path = count, path
        self.ids: list[Any] = [None] * count
        self.betas: dict[int, Any] = {}  # of the cases that have their own
        self.settings: dict[int, Settings] = {}  # the same for interventions
        self.faults: dict[int, CumulantError] = {}
        self.warnings: list[str] = []
        self._model, self._shared = model, shared

    def load(self, items: range, only_ids: bool = False) -> None:
        """Before their ids or anything else is read. So each worker of a job reads only its own parts."""

    @cached_property
    def share_one_model(self) -> bool:
        """Whether none of them, loaded or not, has a beta or interventions of its own."""
        return True

    def evidence(self, chosen: list[int]) -> FloatRows:
        """A row for each of the `chosen`, which are among the last loaded. Reading one may add to `faults`."""
        graph = self._model.graph
        rows = np.zeros((len(chosen), len(graph.unary)))
        row_of, variables, states = self._read(chosen, rows)
        first = row_of * len(graph.unary) + graph.state_start[variables]
        rows.ravel()[ragged.spans(first, graph.states[variables])] = -np.inf
        rows.ravel()[first + states] = 0
        return rows if self._shared is None else rows + self._shared

    def _read(self, chosen: list[int], rows: FloatRows) -> tuple[NDArray, NDArray, NDArray]:
        """The row, variable and state of each plain observation. Any other evidence is written into `rows`."""
        raise NotImplementedError


class ListedCases(Cases):
    def __init__(self, model: Model, cases: Any, shared: Floats | None) -> None:
        if not fields.is_sequence(cases):
            raise InvalidRequest(
                "cases: must be a list of objects with id, evidence, likelihoods, interventions and beta. "
                "A DataFrame goes in data."
            )
        super().__init__(model, len(cases), shared, "cases")
        self._cases, self._slots = cases if isinstance(cases, Runs) else list(cases), _Slots(model)

    @cached_property
    def share_one_model(self) -> bool:
        objects = (case for case in self._cases if isinstance(case, dict | Mapping))
        return all(case.get("beta") is None and case.get("interventions") is None for case in objects)

    def load(self, items: range, only_ids: bool = False) -> None:
        with fields.without_collections():
            self._loaded, self._first = self._cases[items.start : items.stop], items.start
        for index, case in enumerate(self._loaded, items.start):
            try:
                self._read_id(index, case)
                if not only_ids:
                    self._check(index, case)
            except InvalidRequest as error:
                self.faults[index] = error

    def _read_id(self, index: int, case: Any) -> None:
        if not isinstance(case, dict | Mapping):
            raise InvalidRequest(f"cases[{index}]: must be an object, not {fields.shown(case)}.")
        name = case.get("id")
        if not (name is None or isinstance(name, str) or (type(name) is int and abs(name) < 2**63)):
            raise InvalidRequest(f"cases[{index}].id: must be a string or an integer, not {fields.shown(name)}.")
        self.ids[index] = name

    def _check(self, index: int, case: Any) -> None:
        if not case.keys() <= _CASE_FIELDS:
            unknown = str(next(key for key in case if key not in _CASE_FIELDS))[:80]
            raise InvalidRequest(f"cases[{index}].{unknown}: unknown field. The fields are {', '.join(_CASE_FIELDS)}.")
        for field in ("evidence", "likelihoods"):
            if not isinstance(case.get(field), dict | None | Mapping) and not hasattr(case[field], "shape"):
                raise InvalidRequest(f"cases[{index}].{field}: must be an object with a member for each variable.")
        if case.get("interventions") is not None:
            self.settings[index] = settings(self._model, case["interventions"], f"cases[{index}].interventions")
        beta = case.get("beta")
        if beta is not None:
            if isinstance(beta, bool) or not isinstance(beta, int | float):
                raise InvalidRequest(f"cases[{index}].beta: must be a finite number.")
            self.betas[index] = beta

    def _read(self, chosen: list[int], rows: FloatRows) -> tuple[NDArray, NDArray, NDArray]:
        slots: list[int] = []
        counts = [0] * len(chosen)
        for row, index in enumerate(chosen):
            case = self._loaded[index - self._first]
            evidence, likelihoods = case.get("evidence", {}), case.get("likelihoods")
            # True equals 1 as a key, so the types are checked first.
            if (
                likelihoods is None
                and type(evidence) is dict
                and _PLAIN_STATES.issuperset(map(type, evidence.values()))
            ):
                found = list(map(self._slots.__getitem__, evidence.items()))
                if -1 not in found:
                    slots += found
                    counts[row] = len(found)
                    continue
            try:
                found_logs = log_likelihoods(self._model, evidence, likelihoods, f"cases[{index}].")
                rows[row] = 0.0 if found_logs is None else found_logs
            except InvalidRequest as error:
                self.faults[index] = error
        start, observed = self._model.graph.state_start, np.array(slots, np.int64)
        variables = self._slots.variable_of[observed]
        return np.repeat(np.arange(len(chosen)), counts), variables, observed - start[variables]


class _Slots(dict[tuple[str, Any], int]):
    """Where each (variable, state) is in `unary`, or -1 if it is nowhere. Each is looked up once."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.variable_of = ragged.row_of(model.graph.state_start)

    def __missing__(self, item: tuple[str, Any]) -> int:
        names = self._model.names
        try:
            variable = names.resolve(item[0], "")
            self[item] = int(self._model.graph.state_start[variable]) + state_position(names, variable, item[1], "")
        except InvalidRequest:
            self[item] = -1
        return self[item]


class TabledCases(Cases):
    def __init__(self, model: Model, data: Any, shared: Floats | None) -> None:
        self._table = Table(model.names, data)
        super().__init__(model, len(self._table.rows), shared, "data.rows")
        self.ids, self.warnings = self._table.ids or self.ids, self._table.warnings

    def _read(self, chosen: list[int], rows: FloatRows) -> tuple[NDArray, NDArray, NDArray]:
        table = self._table.read(chosen, self.faults)
        row_of, column = np.nonzero(table >= 0)
        return row_of, self._table.variables[column], table[row_of, column]
