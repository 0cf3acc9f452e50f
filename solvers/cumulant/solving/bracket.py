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

    def __post_init__(self) -> None:
        if not self.lower <= self.upper or (self.estimate is not None and math.isnan(self.estimate)):
            raise BoundsCrossed(f"The bounds {self.lower} and {self.upper} contradict each other. Please report this.")
        if self.estimate is not None:
            object.__setattr__(self, "estimate", float(min(max(self.estimate, self.lower), self.upper)))

    @property
    def width(self) -> float:
        return self.upper - self.lower

    def __neg__(self) -> "Bracket":
        return Bracket(-self.upper, -self.lower, None if self.estimate is None else -self.estimate, self.exact)

    def __add__(self, other: "Bracket") -> "Bracket":
        return Bracket(
            math.nextafter(self.lower + other.lower, -math.inf),
            math.nextafter(self.upper + other.upper, math.inf),
            None if self.estimate is None or other.estimate is None else self.estimate + other.estimate,
            self.exact and other.exact,
        )

    def __sub__(self, other: "Bracket") -> "Bracket":
        return self + -other
