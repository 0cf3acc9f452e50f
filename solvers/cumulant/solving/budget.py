"""What a caller allows a request, and how it watches and stops one."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field

from cumulant.errors import InvalidRequest
from cumulant.solving.bracket import Bracket


@dataclass(frozen=True)
class Budget:
    """Time and memory for the whole request. It stops early once `upper - lower <= gap`."""

    seconds: float = 10.0
    memory_mb: float = 2048.0
    gap: float = 0.0

    def __post_init__(self) -> None:
        for name in ("seconds", "memory_mb"):
            if not 0 < getattr(self, name) < math.inf:
                raise InvalidRequest(f"budget.{name}: must be a positive number.")
        if not self.gap >= 0:
            raise InvalidRequest("budget.gap: must be 0 or more.")


@dataclass(frozen=True)
class Progress:
    seconds: float
    """Spent of the budget."""
    log_z: Bracket
    """The best so far. A job's never widens, even when another worker takes it over."""
    done: float | None = None
    """The share of a batch's cases that are answered."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Control:
    """`cancelled` is polled between steps, and `on_progress` is called whenever the bracket changes."""

    threads: int = field(default_factory=usable_cores)
    cancelled: Callable[[], bool] = lambda: False
    on_progress: Callable[[Progress], None] = lambda progress: None
    spent: float = 0.0  # seconds of the budget that went before the call
    known: Bracket = field(default_factory=Bracket)  # what an interrupted run of the same request had proved
