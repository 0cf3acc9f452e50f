"""Recipes for mini-buckets: the order of elimination, how far regions overlap, and how they are tightened."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from cumulant.methods.mini_bucket.partition import Style
from cumulant.methods.mini_bucket.relaxation import Manner


class Recipe(NamedTuple):
    order: str | float  # "sweep", "narrow" (for the smallest exact tables), or the power for `influence.weakest_first`
    style: Style = Style()
    uncertainty: float = 0.0  # the power of the variables' uncertainty that scales their influence
    faint: float = 1e-4  # fill that the order ignores: larger regions can keep fainter ties
    shuffle: int = 0  # the seed of noise in the strengths that the order goes by, or 0 for none
    manner: Manner = Manner()


SWEEP, NARROW, USUAL, DECIDED = Recipe("sweep"), Recipe("narrow"), Recipe(0.15), Recipe(0.5, uncertainty=1.0)
LEAN = Recipe("sweep", Style(overlap=1.0, lead=math.inf, links=1))  # the fewest regions, for the largest graphs
RECIPES = (  # a short budget races only the first few
    USUAL,  # the weakest variables first, but degree counts most
    DECIDED,  # where most variables are nearly decided
    Recipe(0.0),  # least degree
    SWEEP,  # lattices
    NARROW,  # where exact elimination is nearly in reach
    Recipe(0.5, uncertainty=0.5),
)

_LADDERS: dict[str, tuple[Any, ...]] = {
    "is_brisk": (False, True),
    "is_damped": (False, True),
    "overlap": (0.016, 0.004, 1e-3, 2.5e-4, 6e-5, 1.5e-5),
    "order": (0.5, 0.3, 0.15, 0.07, 0.0),
    "faint": (1e-2, 1e-3, 1e-4, 1e-6, 1e-8),
    "links": (2, 3, 4),
    "uncertainty": (0.0, 0.5, 1.0),
}
# A field and a step along its ladder. Those that larger regions tend to want come first.
_MOVES = [*((field, 1) for field in _LADDERS), ("shuffle", 1), *((field, -1) for field in reversed(_LADDERS))]
_SHUFFLES = 6  # in a row that may fail, once no other move is left


class Climb:
    """Coordinate search over recipes. Iterate it for those to try, and `accept` each that does better."""

    def __init__(self, start: Recipe) -> None:
        self.best, self._tried, self._seeds = start, {start}, itertools.count(start.shuffle + 1)

    def accept(self, recipe: Recipe) -> None:
        self.best = recipe

    def __iter__(self) -> Iterator[Recipe]:
        """The start comes first, and a move that paid is made again."""
        yield self.best
        moves, before = _MOVES, None
        while before is not self.best:
            before = self.best
            for field, step in moves:
                while (recipe := self._moved(field, step)) not in self._tried:
                    self._tried.add(recipe)
                    yield recipe
                    if recipe is not self.best:
                        break
            if moves is _MOVES and before is self.best:
                moves, before = [("shuffle", 1)] * _SHUFFLES, None
            else:
                moves = _MOVES

    def _moved(self, field: str, step: int) -> Recipe:
        best = self.best
        if isinstance(best.order, str) and field in ("order", "faint", "shuffle"):
            return best._replace(order=0.0 if step > 0 else USUAL.order) if field == "order" else best
        if field == "shuffle":
            return best._replace(shuffle=next(self._seeds))
        if field in Style._fields:
            return best._replace(style=_stepped(best.style, field, step))
        if field in Manner._fields:
            return best._replace(manner=_stepped(best.manner, field, step))
        return _stepped(best, field, step)


def _stepped(record: Any, field: str, step: int) -> Any:
    ladder = _LADDERS[field]
    rung = min(range(len(ladder)), key=lambda rung: abs(ladder[rung] - getattr(record, field))) + step
    return record._replace(**{field: ladder[rung]}) if 0 <= rung < len(ladder) else record
