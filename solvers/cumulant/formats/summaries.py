"""What a model is made of, without its numbers."""

from itertools import pairwise
from typing import Any

import numpy as np

from cumulant.model.model import Model, check_model

# The most that a summary lists: states, summed over its variables, and factors.
MAX_STATES = 200_000
MAX_FACTORS = 200_000


def summary(model: Model, brief: bool = False) -> dict[str, Any]:
    """The counts and warnings and, unless `brief`, the names and scopes. `truncated` says that the lists are cut."""
    check_model(model)
    graph, names = model.graph, model.names
    counts = {
        "kind": model.kind,
        "scale": model.scale,
        "variable_count": graph.variable_count,
        "factor_count": graph.factor_count,
        "warnings": list(model.warnings),
    }
    if brief:
        return counts
    listed = int(np.searchsorted(np.cumsum(graph.states[:MAX_STATES]), MAX_STATES, "right"))
    start = graph.scope_start[: MAX_FACTORS + 1].tolist()
    used, members = np.unique(graph.scopes[: start[-1]], return_inverse=True)
    scopes = np.array(list(map(names.variable, used.tolist())), object)[members].tolist()
    return counts | {
        "variables": [{"name": names.variable(v), "states": list(names.states_of(v))} for v in range(listed)],
        "factors": [{"scope": scopes[begin:end]} for begin, end in pairwise(start)],
        "truncated": listed < graph.variable_count or graph.factor_count > MAX_FACTORS,
    }
