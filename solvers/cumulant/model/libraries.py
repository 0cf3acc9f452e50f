"""Models from pgmpy's and pyAgrum's objects. Neither library is imported."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cumulant.errors import InvalidModel
from cumulant.model import networks
from cumulant.model.builders import factor_graph
from cumulant.model.model import Model


def from_pgmpy(model: Any) -> Model:
    """A discrete Bayesian network, Markov network or factor graph. Names that are not strings become their text."""
    is_network = hasattr(model, "get_cpds")
    if not is_network and not hasattr(model, "get_factors"):
        raise InvalidModel(f"model: must be one of pgmpy's discrete networks, not a {type(model).__name__}.")
    tables = model.get_cpds() if is_network else model.get_factors()
    for table in tables:
        if not hasattr(table, "state_names"):
            raise InvalidModel(f"model: has a {type(table).__name__}, and only discrete tables can be read.")
    # Tables may list one variable's states in different orders. Its own table's is kept.
    states = {name: own for table in tables for name, own in table.state_names.items()}
    states |= {table.variable: table.state_names[table.variable] for table in tables if is_network}
    owners = {table.variable for table in tables} if is_network else states
    nodes = [node for node in model.nodes() if node in states or not hasattr(model, "get_factor_nodes")]
    for node in nodes:
        if node not in owners:
            raise InvalidModel(f"model: the variable {node!r} has no table. To fit one, give it a uniform table first.")
    factors = []
    for table in tables:
        scope = [*table.variables[1:], table.variable] if is_network else list(table.variables)
        values = np.moveaxis(np.asarray(table.values), 0, -1) if is_network else np.asarray(table.values)
        for axis, name in enumerate(scope):
            listed = list(table.state_names[name])
            if sorted(map(str, listed)) != sorted(map(str, states[name])):
                raise InvalidModel(f"model: two tables give the variable {name!r} different states.")
            values = values.take([list(map(str, listed)).index(str(state)) for state in states[name]], axis)
        factors.append((scope, values))
    return _model([(name, states[name]) for name in dict.fromkeys([*nodes, *states])], factors, is_network)


def from_pyagrum(model: Any) -> Model:
    """A `BayesNet` or a `MarkovRandomField`."""
    is_network = hasattr(model, "cpt") and not hasattr(model, "utility")
    if not is_network and not hasattr(model, "factors"):
        raise InvalidModel(f"model: must be pyAgrum's BayesNet or MarkovRandomField, not a {type(model).__name__}.")
    nodes = sorted(model.nodes())
    tables = map(model.cpt, nodes) if is_network else map(model.factor, sorted(model.factors(), key=sorted))
    factors = [(table.names[::-1], table.toarray()) for table in tables]  # an array's axes are its names in reverse
    return _model([(model.variable(node).name(), model.variable(node).labels()) for node in nodes], factors, is_network)


def _model(variables: Sequence[tuple[Any, Any]], factors: Sequence[tuple[Any, Any]], is_network: bool) -> Model:
    model = factor_graph(
        scale="potential",
        variables=[{"name": str(name), "states": list(map(str, states))} for name, states in variables],
        factors=[{"scope": list(map(str, scope)), "values": values} for scope, values in factors],
    )
    return networks.if_qualified(model) if is_network else model
