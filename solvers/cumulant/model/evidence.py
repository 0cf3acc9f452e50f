"""Evidence of all three sorts (a state, a set of states, likelihoods) as one log-weight for each state."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cumulant.errors import InvalidRequest
from cumulant.model import fields, frames
from cumulant.model.model import Model
from cumulant.model.names import Names
from cumulant.numerics.kernels import Floats

Evidence = Mapping[str, str | int | Sequence[str | int] | None]
Likelihoods = Mapping[str, Any]
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def log_likelihoods(
    model: Model, evidence: Evidence | None, likelihoods: Likelihoods | None = None, path: str = ""
) -> Floats | None:
    """Laid out as the graph's `unary`; None if nothing is observed. `path` prefixes the places that errors name."""
    evidence, likelihoods = by_variable(evidence, f"{path}evidence"), by_variable(likelihoods, f"{path}likelihoods")
    if not evidence and not likelihoods:
        return None
    names, start = model.names, model.graph.state_start
    result = np.zeros(start[-1])
    for name, observed in evidence.items():
        place = f"{path}evidence.{name}"
        variable = names.resolve(name, place)
        if observed is None:
            continue
        row = result[start[variable] : start[variable + 1]]
        row.fill(-np.inf)
        if not fields.is_sequence(observed):
            row[state_position(names, variable, observed, place)] = 0
            continue
        row[_listed_states(names, variable, observed, place)] = 0
    for name, given in likelihoods.items():
        place = f"{path}likelihoods.{name}"
        variable = names.resolve(name, place)
        if given is None:
            continue
        if isinstance(given := labelled(given), Mapping):
            given = _in_state_order(names, variable, given, place)
        values = fields.vector(given, place, int(names.counts[variable]), "state", InvalidRequest)
        fields.refuse(values < 0, values, place, "a likelihood must be at least 0", InvalidRequest)
        with np.errstate(divide="ignore"):
            result[start[variable] : start[variable + 1]] += np.log(values)
    return result


def by_variable(given: Any, place: str) -> Mapping[str, Any]:
    """A pandas Series or a DataFrame's row counts as the mapping from its labels."""
    if type(given) is not dict and not place.endswith("likelihoods"):
        given = frames.as_evidence(given, place)
    if isinstance(given := labelled(given), Mapping):
        return given
    if given is None or (fields.is_sequence(given) and not len(given)):
        return {}
    raise InvalidRequest(f"{place}: must be an object whose keys are variables' names.")


def labelled(value: Any) -> Any:
    """A pandas Series as a dict, unless its labels are just its positions. Anything else is left as it is."""
    if getattr(value, "ndim", 0) != 1 or not hasattr(value, "items") or list(value.keys()) == list(range(len(value))):
        return value
    if len(result := {str(label): item for label, item in value.items()}) < len(value):
        raise InvalidRequest("A pandas Series has one label twice. Give each variable or state once.")
    return result


def _listed_states(names: Names, variable: int, listed: Any, place: str) -> list[int]:
    if not len(listed):
        raise InvalidRequest(f"{place}: an empty list allows no state. Use null for an unobserved variable.")
    meaning = 'A list means "one of these states". For a factor on each state, such as [0, 0, 1], use likelihoods.'
    try:
        positions = [state_position(names, variable, state, f"{place}[{k}]") for k, state in enumerate(listed)]
    except InvalidRequest as error:
        is_vector = len(listed) == names.counts[variable]
        raise InvalidRequest(error.detail + f" {meaning}" * bool(is_vector)) from None
    if len(set(positions)) < len(positions):
        ((repeated, _),) = Counter(positions).most_common(1)
        state = fields.shown(names.states_of(variable)[repeated])
        raise InvalidRequest(f"{place}: the state {state} is listed twice. {meaning}")
    return positions


def _in_state_order(names: Names, variable: int, factors: Mapping[Any, Any], place: str) -> list[Any]:
    """Each key is a state's name, even if it is written as a number: JSON has no other keys."""
    by_name, labels = {str(key): factor for key, factor in factors.items()}, names.states_of(variable)
    for unknown in sorted(by_name.keys() - set(labels)):
        state_position(names, variable, unknown, place)
    if len(by_name) < len(labels):
        missing = fields.shown(next(label for label in labels if label not in by_name))
        raise InvalidRequest(f"{place}: there is no factor for the state {missing}. Each state needs one.")
    return [by_name[label] for label in labels]


def state_position(names: Names, variable: int, state: Any, place: str) -> int:
    """A string is a state's name and an integer its position, unless the integer could be either."""
    labels = names.states_of(variable)
    if isinstance(state, str):
        if state in labels:
            return labels.index(state)
        raise InvalidRequest(f"{place}: there is no state {fields.shown(state)}. The states are {_listed(labels)}.")
    if isinstance(state, bool | np.bool_ | float | np.floating):  # as `read_csv` makes of names
        matches = [position for position, label in enumerate(labels) if _reads_as(label, state)]
        if len(matches) == 1:
            return matches[0]
        raise InvalidRequest(
            f"{place}: must be a state's name, and {'several read' if matches else 'none reads'} as "
            f"{fields.shown(state)}. The states are {_listed(labels)}. "
            "A boolean, a number with a point and a DataFrame's cell are never positions."
        )
    if not isinstance(state, int | np.integer):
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


def _reads_as(label: str, value: Any) -> bool:
    if isinstance(value, bool | np.bool_):
        return label.casefold() == str(value).casefold()
    return bool(_DECIMAL.fullmatch(label)) and float(label) == value


def _is_other_number(label: str, position: int) -> bool:
    digits = label.lstrip("+-").partition(".")
    if not (digits[0] + digits[2]).isdecimal() or len(label) - len(label.lstrip("+-")) > 1:
        return False
    return float(label) != position


def _listed(labels: Sequence[str]) -> str:
    return ", ".join(map(fields.shown, labels[:12])) + (", ..." if len(labels) > 12 else "")
