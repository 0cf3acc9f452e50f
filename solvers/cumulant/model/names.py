"""The names of a model's variables and states."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cumulant.errors import CumulantError, InvalidRequest
from cumulant.model.fields import is_sequence, shown
from cumulant.numerics.kernels import Ints

_FEW = 32  # names, for which a loop is quicker than NumPy


@dataclass(frozen=True, eq=False)
class Names:
    """Whatever is unnamed is called by its position, and costs no memory."""

    counts: Ints
    variables: Sequence[str] | None = None
    states: Sequence[Sequence[str] | None] | None = None
    common_states: Sequence[str] | None = None

    def variable(self, position: int) -> str:
        return str(position) if self.variables is None else self.variables[position]

    def states_of(self, variable: int) -> Sequence[str]:
        named = self.common_states if self.states is None else self.states[variable]
        return [str(state) for state in range(self.counts[variable])] if named is None else named

    def find_variable(self, name: str) -> int | None:
        if self.variables is not None:
            return self._positions.get(name)
        is_position = name.isascii() and name.isdigit() and len(name) < 12 and str(int(name)) == name
        return int(name) if is_position and int(name) < len(self.counts) else None

    def resolve(self, name: Any, path: str, error: type[CumulantError] = InvalidRequest) -> int:
        """The position of the variable that a user named at `path`."""
        if not isinstance(name, str):
            raise error(f"{path}: a variable's name is a string, such as {self._example()}, not {shown(name)}.")
        position = self.find_variable(name)
        if position is None:
            close = difflib.get_close_matches(name[:80], [known[:80] for known in (self.variables or ())[:2000]], 1)
            hint = f"Did you mean {shown(close[0])}?" if close else f"Its names are like {self._example()}."
            if self.variables is None and len(self.counts):
                hint = f"Its variables are '0' to '{len(self.counts) - 1}'."
            raise error(f"{path}: the model has no variable {shown(name)}. {hint}")
        return position

    def resolve_all(self, names: Any, path: str) -> Ints:
        """The positions of a list of distinct variables."""
        if not is_sequence(names):
            raise InvalidRequest(f"{path}: must be a list of variables' names, not {shown(names)}.")
        positions = self.find_all(names) if len(names) > _FEW else None
        if positions is not None and np.diff(np.sort(positions)).all():
            return positions
        found: dict[int, None] = {}
        for index, name in enumerate(names):
            found[self.resolve(name, f"{path}[{index}]")] = None
            if len(found) <= index:
                raise InvalidRequest(f"{path}[{index}]: the variable {shown(name)} is listed twice.")
        return np.fromiter(found, np.int32, len(found))

    def find_all(self, names: Sequence[Any]) -> Ints | None:
        """The positions of these variables. None if anything is wrong, which `resolve` then finds."""
        try:
            positions = list(map(int if self.variables is None else self._positions.__getitem__, names))
            if self.variables is None and list(map(str, positions)) != list(names):
                return None
            array = np.array(positions, np.int32)
        except (KeyError, TypeError, ValueError, OverflowError):
            return None
        return array if array.min(initial=0) >= 0 and array.max(initial=-1) < len(self.counts) else None

    def _example(self) -> str:
        return shown(self.variables[0] if self.variables else "0")

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.variables or ())}
