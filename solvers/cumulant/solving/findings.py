"""What the specialists of one run have found out about a graph, for each other to start from."""

import math
from dataclasses import dataclass

from cumulant.model.graph import Graph
from cumulant.numerics.kernels import Floats, Ints


@dataclass(eq=False)
class Findings:
    """Several threads read and write this, so a field is replaced whole and never changed in place."""

    lower: float = -math.inf  # the bracket so far
    upper: float = math.inf
    marginals: Floats | None = None  # where a q should start: BP's beliefs, once it has run
    state: Ints | None = None  # the heaviest joint state found, if the model is cold enough for that to matter
    idle_threads: int = 0  # that the bounds have left to the estimates
    unpinned: Graph | None = None  # the same graph with its symmetry unbroken, which has the same Z
