"""do(x): the network in which some variables are set from outside, whatever their parents are (Pearl, 2009)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cumulant.errors import InvalidRequest
from cumulant.model import fields, networks
from cumulant.model.evidence import by_variable, state_position
from cumulant.model.graph import Graph
from cumulant.model.model import Model
from cumulant.model.typed import NOISY_OR
from cumulant.model.typed_graph import with_typed
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Ints

Interventions = Mapping[str, str | int | None]
Settings = tuple[tuple[int, int], ...]  # variables and their states, in order


def settings(model: Model, interventions: Any, path: str = "interventions") -> Settings:
    given, found = by_variable(interventions, path), {}
    if given and model.kind != "bayesian_network":
        raise InvalidRequest(
            f"{path}: need a bayesian_network, whose arrows say what causes what, not a {model.kind}. "
            "If its factors are conditional tables, send it as that kind."
        )
    for name, state in given.items():
        variable = model.names.resolve(name, f"{path}.{name}")
        if fields.is_sequence(state):
            raise InvalidRequest(f"{path}.{name}: must be one state, not {fields.shown(state)}.")
        if state is not None:
            found[variable] = state_position(model.names, variable, state, f"{path}.{name}")
    return tuple(sorted(found.items()))


def intervened(model: Model, interventions: Any) -> Model:
    return model if interventions is None else cut(model, settings(model, interventions))


def cut(model: Model, chosen: Settings) -> Model:
    """Each factor keeps its place and scope, so that outputs keep their shapes. It is not for storing."""
    if not chosen:
        return model
    graph, (variables, states) = model.graph, np.array(chosen).T
    factors, unary = networks.factor_of(graph)[variables], graph.unary.copy()
    unary[ragged.positions(graph.state_start, variables)] = -np.inf
    unary[graph.state_start[variables] + states] = 0.0
    typed = graph.typed
    if typed is None:
        return replace(model, graph=_without(graph, factors).with_unary(unary), table_potentials=None)
    is_typed, places, posted = (
        np.isin(factors, typed.positions),
        np.searchsorted(typed.positions, factors),
        typed.posted.copy(),
    )
    for k, variable, state in zip(places[is_typed], variables[is_typed], states[is_typed], strict=True):
        own = posted[typed.number_start[k] : typed.number_start[k + 1]]  # only the leak is left, and it is sure
        own[:] = 0.0
        if typed.types[k] == NOISY_OR:
            own[0] = state
        else:
            own[graph.states[variable] :: graph.states[variable]] = own[state] = 1.0
    plain = _without(graph.plain, (factors - places)[~is_typed]).with_unary(unary)
    return replace(model, graph=with_typed(plain, typed.with_posted(posted)), table_potentials=None)


def _without(graph: Graph, factors: Ints) -> Graph:
    """These factors have the weight 0, and so join nothing."""
    sizes, table_of, weights = np.diff(graph.entry_start)[factors], graph.table_of.copy(), graph.weights.copy()
    table_of[factors], weights[factors] = len(graph.table_start) - 1 + np.arange(len(factors)), 0.0
    table_start = np.append(graph.table_start, len(graph.tables) + np.cumsum(sizes))
    tables = np.append(graph.tables, np.zeros(sizes.sum()))
    return replace(graph, table_of=table_of, weights=weights, table_start=table_start, tables=tables)
