"""Cases answered by a model's compiled circuit. Each is one row of numbers, read as a result or written as JSON."""

from typing import Any

import numpy as np
import orjson

from cumulant.exact.circuit.network import Network
from cumulant.numerics.kernels import FloatRows, Floats
from cumulant.numerics.rounding import EPSILON
from cumulant.operations.outputs import belief_bounds
from cumulant.operations.outputs.asked import BY_STATE, Asked
from cumulant.operations.outputs.belief_table import GAP, table_template
from cumulant.solving.bracket import Bracket

# In the order of a row
_OUTPUTS = ("log_z", "log_evidence", "beliefs", "belief_arrays", "belief_bounds")
_KNOWN = frozenset(_OUTPUTS)
_LARGEST_MARGIN = 0.5  # past this, rounding could make the beliefs anything
_BRACKET = 4  # numbers: lower, upper, estimate and error
_NO_VARIABLES = np.empty(0, np.int32)


def can_answer(asked: Asked) -> bool:
    return asked.method.may_eliminate and asked.outputs <= _KNOWN


def _columns(lower: Floats, upper: Floats, estimate: Floats) -> list[Floats]:
    with np.errstate(invalid="ignore"):  # an impossible case
        return [lower, upper, estimate, np.maximum(upper - estimate, estimate - lower)]


class CompiledCases:
    def __init__(self, asked: Asked) -> None:
        self._asked = asked
        self.outputs = [output for output in _OUTPUTS if output == "log_z" or output in asked.outputs]
        self._brackets = 2 * _BRACKET if "log_evidence" in asked.outputs else _BRACKET
        self.width = self._brackets + asked.numbers

    @property
    def sources(self) -> dict[str, str]:
        return dict.fromkeys(["estimate", *self.outputs[self._brackets // _BRACKET :]], "exact")

    def answer(self, network: Network, evidence: FloatRows, threads: int = 1) -> FloatRows:
        """The third number of a row is log Z: -inf if the case is impossible, and NaN if it needs the general path."""
        asked = self._asked
        needed = network.needed_for(_NO_VARIABLES if asked.outputs.isdisjoint(BY_STATE) else asked.variables)
        log_z, sizes, marginals = network.answer(evidence, needed, threads)
        margin = network.margin(np.where(log_z > -np.inf, log_z, 0.0), sizes)
        log_z[(margin > _LARGEST_MARGIN) & (log_z > -np.inf)] = np.nan
        columns = _columns(log_z - margin, log_z + margin, log_z)
        if "log_evidence" in asked.outputs:
            ratio, slack = log_z - network.log_z, margin + network.margin(np.array(network.log_z), np.zeros(1))
            most = sizes * (1 + EPSILON * (len(asked.model.graph.states) + 4))  # a probability is at most 1
            columns += _columns(ratio - slack, np.minimum(ratio + slack, most), np.minimum(ratio, most))
        rows = np.empty((len(evidence), self.width))
        rows[:, : self._brackets].T[:] = columns
        marginals, place = marginals[:, asked.states], self._brackets
        for output in self.outputs[self._brackets // _BRACKET :]:
            values = marginals
            if output == "belief_bounds":
                decided = belief_bounds.decided_states(evidence > -np.inf, asked.model.graph.state_start)
                error = belief_bounds.exact_error(2 * margin[:, None]) + network.backward_error
                values = belief_bounds.around_exact(marginals, error, decided[:, asked.states]).reshape(len(rows), -1)
            rows[:, place : place + values.shape[1]] = values
            place += values.shape[1]
        return rows

    def fields(self, row: Floats) -> dict[str, Any]:
        """A result's fields, but for its diagnostics."""
        asked, ends = self._asked, row[: self._brackets].tolist()
        bounds = row[self.width - 2 * asked.state_count :].reshape(-1, 2) if "belief_bounds" in asked.outputs else None
        found = asked.by_state(row[self._brackets : self._brackets + asked.state_count], bounds)
        found["log_z"] = Bracket(ends[0], ends[1], ends[2], exact=True)
        if "log_evidence" in asked.outputs:
            found["log_evidence"] = Bracket(ends[4], ends[5], ends[6], exact=True)
        return found

    def template(self) -> dict[str, Any]:
        """The same fields for orjson, with a gap for each number of a row."""
        asked, gap = self._asked, orjson.Fragment(GAP)

        def written(output: str) -> Any:
            if output == "belief_arrays":
                return [[gap] * count for count in asked.counts.tolist()]
            if output in BY_STATE:
                cell = GAP if output == "beliefs" else b"[%b,%b]" % (GAP, GAP)
                return orjson.Fragment(table_template(asked.model.names, asked.variables, cell))
            return {"lower": gap, "upper": gap, "estimate": gap, "error": gap, "exact": True}

        return {output: written(output) for output in self.outputs}
