"""Cases answered by a model's compiled circuit. Each is one row of numbers, read as a result or written as JSON."""

from typing import Any

import numpy as np
import orjson

from cumulant.exact.circuit.network import Network
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats
from cumulant.numerics.rounding import EPSILON
from cumulant.operations.outputs import belief_bounds
from cumulant.operations.outputs.asked import BY_STATE, Asked
from cumulant.operations.outputs.belief_table import GAP, table_template
from cumulant.operations.outputs.results import mutual_information
from cumulant.solving.bracket import Bracket

# In the order of a row
_OUTPUTS = ("log_z", "log_evidence", "beliefs", "belief_arrays", "belief_bounds", "information")
_KNOWN = frozenset(_OUTPUTS)
_LARGEST_MARGIN = 0.5  # past this, rounding could make the beliefs anything
_MOST_PASSES = 65  # which are held at once
_BRACKET = 4  # numbers: lower, upper, estimate and error
_NO_VARIABLES = np.empty(0, np.int32)


def can_answer(asked: Asked) -> bool:
    return asked.method.may_eliminate and asked.outputs <= _KNOWN and passes(asked) <= _MOST_PASSES


def passes(asked: Asked) -> int:
    """Rows of evidence for each case: its own, and for `information` one with each of the target's states."""
    return 1 + (0 if asked.target is None else int(asked.model.graph.states[asked.target]))


def _columns(lower: Floats, upper: Floats, estimate: Floats) -> list[Floats]:
    with np.errstate(invalid="ignore"):  # an impossible case
        return [lower, upper, estimate, np.maximum(upper - estimate, estimate - lower)]


class CompiledCases:
    def __init__(self, asked: Asked) -> None:
        self._asked = asked
        self.outputs = [output for output in _OUTPUTS if output == "log_z" or output in asked.outputs]
        self._brackets = 2 * _BRACKET if "log_evidence" in asked.outputs else _BRACKET
        widths = {"belief_bounds": 2 * asked.state_count, "information": len(asked.counts)}
        self.columns: dict[str, slice] = {}
        self.width = 0
        for output in self.outputs:
            width = _BRACKET if output.startswith("log_") else widths.get(output, asked.state_count)
            self.columns[output], self.width = slice(self.width, self.width + width), self.width + width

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
        marginals = marginals[:, asked.states]
        for output in self.outputs[self._brackets // _BRACKET :]:
            values = marginals
            if output == "belief_bounds":
                decided = belief_bounds.decided_states(evidence > -np.inf, asked.model.graph.state_start)
                error = belief_bounds.exact_error(2 * margin[:, None]) + network.backward_error
                values = belief_bounds.around_exact(marginals, error, decided[:, asked.states]).reshape(len(rows), -1)
            elif output == "information":
                values = self._information(network, evidence, log_z, threads)
                rows[np.isnan(values).any(axis=1) & (log_z > -np.inf), 2] = np.nan
            rows[:, self.columns[output]] = values
        return rows

    def _information(self, network: Network, evidence: FloatRows, log_z: Floats, threads: int) -> FloatRows:
        asked, count = self._asked, passes(self._asked) - 1
        first = asked.model.graph.state_start[asked.target]
        given = np.repeat(evidence[:, None], count, axis=1)
        given[:, :, first : first + count] += np.where(np.eye(count), 0.0, -np.inf)
        answers = network.answer(given.reshape(-1, evidence.shape[1]), network.needed_for(asked.variables), threads)
        with np.errstate(invalid="ignore"):  # an impossible case
            chances = np.exp(answers.log_z.reshape(-1, count) - log_z[:, None])
            marginals = np.nan_to_num(answers.marginals[:, asked.states]).reshape(len(evidence), count, -1)
            values = mutual_information(chances / chances.sum(axis=1)[:, None], marginals, ragged.starts(asked.counts))
        return np.where(np.isnan(chances).any(axis=1, keepdims=True), np.nan, values)

    def fields(self, row: Floats) -> dict[str, Any]:
        """A result's fields, but for its diagnostics."""
        asked, ends = self._asked, row[: self._brackets].tolist()
        bounds = row[self.columns["belief_bounds"]].reshape(-1, 2) if "belief_bounds" in asked.outputs else None
        found = asked.by_state(row[self._brackets : self._brackets + asked.state_count], bounds)
        found["log_z"] = Bracket(ends[0], ends[1], ends[2], exact=True)
        if "log_evidence" in asked.outputs:
            found["log_evidence"] = Bracket(ends[4], ends[5], ends[6], exact=True)
        if "information" in asked.outputs:
            found["information"] = dict(zip(asked.labels, row[self.columns["information"]].tolist(), strict=True))
        return found

    def template(self) -> dict[str, Any]:
        """The same fields for orjson, with a gap for each number of a row."""
        asked, gap = self._asked, orjson.Fragment(GAP)

        def written(output: str) -> Any:
            if output == "belief_arrays":
                return [[gap] * count for count in asked.counts.tolist()]
            if output == "information":
                return dict.fromkeys(asked.labels, gap)
            if output in BY_STATE:
                cell = GAP if output == "beliefs" else b"[%b,%b]" % (GAP, GAP)
                return orjson.Fragment(table_template(asked.model.names, asked.variables, cell))
            return {"lower": gap, "upper": gap, "estimate": gap, "error": gap, "exact": True}

        return {output: written(output) for output in self.outputs}
