"""Evidence of all three sorts (a state, a set of states, likelihoods) as one log-weight for each state."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cumulant.errors import InvalidRequest
from cumulant.model import fields
from cumulant.model.model import Model
from cumulant.model.names import Names
from cumulant.numerics.kernels import Floats

Evidence = Mapping[str, str | int | Sequence[str | int] | None]
Likelihoods = Mapping[str, Any]


def log_likelihoods(
    model: Model, evidence: Evidence | None, likelihoods: Likelihoods | None = None, path: str = ""
) -> Floats | None:
    """Laid out as the graph's `unary`; None if nothing is observed. `path` prefixes the places that errors name."""
    if not evidence and not likelihoods:
        return None
    for field, given in (("evidence", evidence), ("likelihoods", likelihoods)):
        if given and not isinstance(given, Mapping):
            raise InvalidRequest(f"{path}{field}: must be an object whose keys are variables' names.")
    names, start = model.names, model.graph.state_start
    result = np.zeros(start[-1])
    for name, observed in (evidence or {}).items():
        place = f"{path}evidence.{name}"
        variable = names.resolve(name, place)
        if observed is None:
            continue
        row = result[start[variable] : start[variable + 1]]
        row.fill(-np.inf)
        if not fields.is_sequence(observed):
            row[state_position(names, variable, observed, place)] = 0
            continue
        listed: Any = observed
        if not len(listed):
            raise InvalidRequest(f"{place}: an empty list allows no state. Use null for an unobserved variable.")
        for index, state in enumerate(listed):
            row[state_position(names, variable, state, f"{place}[{index}]")] = 0
    for name, given in (likelihoods or {}).items():
        place = f"{path}likelihoods.{name}"
        variable = names.resolve(name, place)
        if given is None:
            continue
        values = fields.vector(given, place, int(names.counts[variable]), "state", InvalidRequest)
        fields.refuse(values < 0, values, place, "a likelihood must be at least 0", InvalidRequest)
        with np.errstate(divide="ignore"):
            result[start[variable] : start[variable + 1]] += np.log(values)
    return result


def state_position(names: Names, variable: int, state: Any, place: str) -> int:
    """A string is a state's name and an integer its position, unless the integer could be either."""
    labels = names.states_of(variable)
    if isinstance(state, str):
        if state in labels:
            return labels.index(state)
        raise InvalidRequest(f"{place}: there is no state {fields.shown(state)}. The states are {_listed(labels)}.")
    if isinstance(state, bool) or not isinstance(state, int | np.integer):
        raise InvalidRequest(
            f"{place}: must be a state's name, its position, a list of these or null, not {fields.shown(state)}. "
            f"The states are {_listed(labels)}."
        )
    if any(_is_other_number(label, position) for position, label in enumerate(labels)):
        raise InvalidRequest(
            f"{place}: the integer {state} is ambiguous, as it could be a state's name or its position. "
            f"Send the name as a string: one of {_listed(labels)}."
        )
    if not 0 <= state < len(labels):
        raise InvalidRequest(f"{place}: a state's position must be from 0 to {len(labels) - 1}, not {state}.")
    return int(state)


def _is_other_number(label: str, position: int) -> bool:
    digits = label.lstrip("+-").partition(".")
    if not (digits[0] + digits[2]).isdecimal() or len(label) - len(label.lstrip("+-")) > 1:
        return False
    return float(label) != position


def _listed(labels: Sequence[str]) -> str:
    return ", ".join(map(fields.shown, labels[:12])) + (", ..." if len(labels) > 12 else "")
