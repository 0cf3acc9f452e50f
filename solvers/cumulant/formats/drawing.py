"""Where to draw a Bayesian network's variables and arrows: in layers, from the causes at the left."""

from typing import Any

import graphlay
import numpy as np

from cumulant.errors import InvalidRequest, TooLarge
from cumulant.model import networks
from cumulant.model.model import Model
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Ints

MAX_VARIABLES, MAX_ARROWS = 1500, 3000  # of a whole network: more take tens of seconds
_NEIGHBOURS = 24  # variables around one
_WIDTH, _TITLE_HEIGHT, _STATE_HEIGHT, _MOST_STATES = 170, 30, 24, 6  # a box with more states scrolls
_MARGIN = 20


def layout(model: Model, around: str | None = None) -> dict[str, Any]:
    """In pixels. With `around`, only the variables nearest to that one."""
    graph, names = model.graph, model.names
    if model.kind != "bayesian_network":
        raise InvalidRequest(f"id: only a bayesian_network has a layout, and this model is of the kind {model.kind}.")
    heads = networks.children(graph)[ragged.row_of(graph.scope_start)]
    arrows = np.stack([graph.scopes, heads], axis=1)[graph.scopes != heads]
    drawn = np.arange(graph.variable_count) if around is None else _near(arrows, names.resolve(around, "around"))
    arrows = arrows[np.isin(arrows, drawn).all(axis=1)]
    if len(drawn) > MAX_VARIABLES or len(arrows) > MAX_ARROWS:
        limit = f"{MAX_VARIABLES:,} variables and {MAX_ARROWS:,} arrows"
        raise TooLarge(f"A whole network is drawn up to {limit}. Ask for the neighbours of one, with `around`.")

    heights = (_TITLE_HEIGHT + _STATE_HEIGHT * np.minimum(graph.states[drawn], _MOST_STATES)).tolist()
    request = graphlay.Graph()
    for variable, height in zip(drawn.tolist(), heights, strict=True):
        request.node(str(variable), width=_WIDTH, height=height)
    for tail, head in arrows.tolist():
        request.edge(str(tail), str(head))
    placed = graphlay.layout(request, options={"routing": {"style": "diagonal"}})
    centres, sizes = placed.positions(), np.c_[np.full(len(drawn), _WIDTH), heights]
    corners = np.reshape([centres[str(variable)] for variable in drawn.tolist()], (-1, 2)) - sizes / 2
    lines = [np.array([(point["x"], point["y"]) for point in edge["points"]]) for edge in placed.edges]
    points = np.concatenate([corners, corners + sizes, *lines])
    origin = points.min(axis=0, initial=np.inf) - _MARGIN
    width, height = ((points - origin).max(axis=0, initial=0) + _MARGIN).round().tolist()
    boxes = zip(drawn.tolist(), (corners - origin).round().tolist(), heights, strict=True)
    return {
        "width": width,
        "height": height,
        "nodes": [
            {"name": names.variable(variable), "left": left, "top": top, "width": _WIDTH, "height": own}
            for variable, (left, top), own in boxes
        ],
        "edges": [(line - origin).round().tolist() for line in lines],
    }


def _near(arrows: Ints, variable: int) -> Ints:
    """Whole rings of parents and children, for as long as they stay few."""
    reached = np.array([variable])
    while True:
        ring = np.setdiff1d(arrows[np.isin(arrows, reached).any(axis=1)], reached)
        if not len(ring) or (len(reached) > 1 and len(reached) + len(ring) > _NEIGHBOURS):
            return np.sort(reached)
        reached = np.append(reached, ring[: 4 * _NEIGHBOURS])
