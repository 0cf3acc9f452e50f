"""The options of the methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cumulant.numerics.kernels import Floats, Ints


@dataclass(frozen=True, eq=False)
class Piece:
    factors: Ints
    weight: float


@dataclass(frozen=True, eq=False)
class Options:
    """A method's options, checked and restated for the graph that it runs on. None leaves the choice to the method."""

    max_iterations: int | None = None
    tolerance: float | None = None
    damping: float | None = None
    seed: int = 0
    restarts: int | None = None
    tractable: Ints | None = None  # factors
    max_width: int | None = None
    components: int = 1
    rho: Literal["optimize"] | Floats | None = None  # one for each factor
    pieces: Sequence[Piece] | None = None
    i_bound: int | None = None
    regions: Sequence[Ints] | None = None  # variables
    confidence: float = 0.95
    estimate_share: float = 0.4  # of `auto`'s time: more gives better beliefs, and a wider bracket

    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)
