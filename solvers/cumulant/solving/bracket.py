"""A number known to lie between two proved bounds."""

import math
from dataclasses import dataclass

from cumulant.errors import BoundsCrossed


@dataclass(frozen=True)
class Bracket:
    """`lower` and `upper` are proofs, infinite (in JSON, null) where there is none."""

    lower: float = -math.inf
    upper: float = math.inf
    estimate: float | None = None
    """Proves nothing. It is kept between the bounds."""
    exact: bool = False
    """The sum was done in full, and the bounds differ only by a margin for rounding."""
    error: float | None = None
    """Half the width of a 95% interval around `estimate`, or null where nothing measured it. It is no proof."""

    def __post_init__(self) -> None:
        if not self.lower <= self.upper or (self.estimate is not None and math.isnan(self.estimate)):
            raise BoundsCrossed(f"The bounds {self.lower} and {self.upper} contradict each other. Please report this.")
        if self.estimate is None:
            object.__setattr__(self, "error", None)
            return
        estimate = float(min(max(self.estimate, self.lower), self.upper))
        object.__setattr__(self, "estimate", estimate)
        if self.exact or self.error is not None:
            reach = max(self.upper - estimate, estimate - self.lower)
            error = float(reach if self.exact or self.error is None else min(self.error, reach))
            object.__setattr__(self, "error", error if error < math.inf else None)

    @property
    def width(self) -> float:
        return self.upper - self.lower

    def __neg__(self) -> "Bracket":
        estimate = None if self.estimate is None else -self.estimate
        return Bracket(-self.upper, -self.lower, estimate, self.exact, self.error)

    def __add__(self, other: "Bracket") -> "Bracket":
        return Bracket(
            math.nextafter(self.lower + other.lower, -math.inf),
            math.nextafter(self.upper + other.upper, math.inf),
            None if self.estimate is None or other.estimate is None else self.estimate + other.estimate,
            self.exact and other.exact,
            None if self.error is None or other.error is None else math.hypot(self.error, other.error),
        )

    def __sub__(self, other: "Bracket") -> "Bracket":
        return self + -other
