"""A joint state by name."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import orjson

from cumulant.model.names import Names
from cumulant.numerics.kernels import Ints
from cumulant.operations.outputs.belief_table import GAP, fill


class Assignment(Mapping[str, str]):
    """`{variable: state}`. `positions` has the same states as an array, in the order of `variables`."""

    def __init__(self, names: Names, variables: Ints, positions: Ints) -> None:
        self._names, self.variables, self.positions = names, variables, positions

    def __len__(self) -> int:
        return len(self.variables)

    def __iter__(self) -> Iterator[str]:
        return iter(self._named)

    def __getitem__(self, name: str) -> str:
        return self._named[name]

    def __repr__(self) -> str:
        return repr(self._named) if len(self) <= 1000 else f"<Assignment of {len(self)} variables>"

    def json(self) -> bytes:
        names = self._names
        if names.variables is not None or names.states is not None or not len(self):
            return orjson.dumps(self._named)
        members = [b'"%b":%b' % (GAP, orjson.dumps(label)) for label in names.states_of(int(names.counts.argmax()))]
        return fill(b"{%b}" % b",".join([members[state] for state in self.positions.tolist()]), self.variables)

    @cached_property
    def _named(self) -> dict[str, str]:
        names, pairs = self._names, zip(self.variables.tolist(), self.positions.tolist(), strict=True)
        if names.states is None and names.common_states is None:
            return {names.variable(variable): str(state) for variable, state in pairs}
        return {names.variable(variable): names.states_of(variable)[state] for variable, state in pairs}
