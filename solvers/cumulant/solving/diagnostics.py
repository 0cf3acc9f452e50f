"""How a request went."""

from dataclasses import dataclass, field
from typing import Literal

from cumulant.numerics.kernels import Floats

Stop = Literal["exact", "converged", "gap", "time", "iterations", "cancelled", "failed"]
Gives = Literal["exact", "lower", "upper", "estimate"]


@dataclass
class Run:
    """One method's own best value. A method that gives two things has a run for each."""

    method: str
    gives: Gives
    value: float
    iterations: int
    residual: float | None
    converged: bool
    seconds: float


@dataclass
class TracePoint:
    seconds: float
    lower: float
    upper: float
    estimate: float | None
    error: float | None = None


@dataclass
class Diagnostics:
    stop: Stop
    exact_outputs: list[str]
    """The outputs that are exact. The others are estimates."""
    seconds: float
    warnings: list[str]
    runs: list[Run]
    errors: dict[str, float | None] = field(default_factory=dict)
    """For each output that is neither exact nor a bracket: with 95% confidence none of its entries is off by more.
    Null where nothing measured it."""
    sources: dict[str, str] = field(default_factory=dict)
    """The run that gave `estimate`, and the one behind each output."""
    rho: Floats | None = field(default=None, metadata={"omit_none": True})
    """The weights that `trw` used."""
