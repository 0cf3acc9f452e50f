"""Results as tables in a notebook."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from itertools import chain
from typing import Any

import numpy as np

from cumulant.model.fields import shown
from cumulant.model.model import Model
from cumulant.model.showing import as_html
from cumulant.solving.bracket import Bracket

_SHOWN_NUMBERS = 12  # of an array


class Result:
    def _repr_html_(self) -> str:
        """Its single values, and then a table for each output that goes by variable."""
        own: Any = self
        singles, tables = [("field", "value")], []
        for name, value in ((field.name, getattr(own, field.name)) for field in fields(own)):
            if isinstance(value, Model):
                tables.append(value._repr_html_())
            elif isinstance(value, Mapping) and name in ("beliefs", "belief_bounds", "information", "assignment"):
                heading = ["variable", *["state"] * name.startswith("belief"), name.replace("assignment", "state")]
                tables.append(as_html(chain([heading], _by_variable(value))))
            elif name == "alternatives" and value:
                rows = ([_text(each.log_weight), _text(each.probability), _changes(each, value[0])] for each in value)
                tables.append(as_html(chain([["log weight", "probability", "differs from the best in"]], rows)))
            elif value is not None and name not in ("diagnostics", "results"):
                singles.append((name, _text(value)))
        singles += [("stop", own.diagnostics.stop), *(("warning", text) for text in own.diagnostics.warnings)]
        for output, error in own.diagnostics.errors.items():
            singles.append((f"error of {output}", "unknown" if error is None else _text(error)))
        return "".join([as_html(singles), *tables])


def _changes(alternative: Any, best: Any) -> str:
    return ", ".join(
        f"{name}={state}" for name, state in alternative.assignment.items() if state != best.assignment[name]
    )


def _by_variable(values: Mapping[str, Any]) -> Iterator[list[str]]:
    for variable, value in values.items():
        if isinstance(value, Mapping):
            yield from ([variable, state, _text(number)] for state, number in value.items())
        else:
            yield [variable, _text(value)]


def _text(value: Any) -> str:
    if isinstance(value, Bracket):
        bounds = f"in [{value.lower!r}, {value.upper!r}]"
        if value.estimate is None:
            return bounds
        return f"{value.estimate:.10g} (exact)" if value.exact else f"{value.estimate:.10g}, {bounds}"
    if isinstance(value, np.ndarray):
        return np.array2string(value, precision=6, threshold=_SHOWN_NUMBERS)
    return f"{value:.6g}" if isinstance(value, float) else value if isinstance(value, str) else shown(value)
