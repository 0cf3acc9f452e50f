"""What a caller allows a request, and how it watches and stops one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real

from cumulant.errors import InvalidRequest
from cumulant.solving import machine
from cumulant.solving.bracket import Bracket
from cumulant.solving.journal import Journal


class _Owner:
    """Whose question this process is answering, on all its threads. What is kept about a structure is kept apart for
    each owner, so that no answer shows another's work."""

    _name = ""

    def get(self) -> str:
        return self._name

    def set(self, name: str) -> None:
        self._name = name


OWNER = _Owner()


@dataclass(frozen=True)
class Budget:
    """Time and memory for the whole request. It stops early once `upper - lower <= gap`."""

    seconds: float = 10.0
    memory_mb: float = 2048.0
    gap: float = 0.0

    def __post_init__(self) -> None:
        for name in ("seconds", "memory_mb"):
            if not isinstance(value := getattr(self, name), Real) or not 0 < float(value) < math.inf:
                raise InvalidRequest(f"budget.{name}: must be a positive number.")
        if not isinstance(self.gap, Real) or not self.gap >= 0:
            raise InvalidRequest("budget.gap: must be 0 or more.")


@dataclass(frozen=True)
class Progress:
    seconds: float
    """Spent of the budget."""
    log_z: Bracket
    """The best so far. A job's never widens, even when another worker takes it over."""
    done: float | None = None
    """The share of a batch's cases that are answered."""


@dataclass(frozen=True)
class Control:
    """`cancelled` is polled between steps, and `on_progress` is called whenever the bracket changes."""

    threads: int = field(default_factory=machine.cores)
    cancelled: Callable[[], bool] = lambda: False
    on_progress: Callable[[Progress], None] = lambda progress: None
    spent: float = 0.0  # seconds of the budget that went before the call
    known: Bracket = field(default_factory=Bracket)  # what an interrupted run of the same request had proved
    journal: Journal = field(default_factory=Journal)
