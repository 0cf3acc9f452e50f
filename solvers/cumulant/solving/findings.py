"""What the specialists of one run have found out about a graph, for each other to start from."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Floats, Ints


class Regions(NamedTuple):
    """The best mini-buckets so far."""

    recipe: Any
    marginals: Floats | None
    upper: float = math.inf
    iterations: int = 0
    pace: float | None = None
    has_left_time: bool = False  # they could have grown further, and ended so that they can be moved first


@dataclass(eq=False)
class Findings:
    """Several threads read and write this, so a field is replaced whole and never changed in place."""

    lower: float = -math.inf  # the bracket so far
    upper: float = math.inf
    marginals: Floats | None = None  # where a q should start: BP's beliefs, once it has run
    state: Ints | None = None  # the heaviest joint state found, if the model is cold enough for that to matter
    regions: Regions | None = None  # once mini-buckets have ended in the lead
    idle_threads: int = 0  # that the bounds have left to the estimates
    unpinned: Graph | None = None  # the same graph with its symmetry unbroken, which has the same Z
