"""A Bayesian network being read from a file: what BIF, XMLBIF and Hugin files have in common."""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from cumulant import limits
from cumulant.errors import CumulantError, InvalidModel, TooLarge
from cumulant.formats.text import MAX_IMPLIED_ENTRIES, BadNumber, scan
from cumulant.model import networks
from cumulant.model.builders import packed_factor_graph, with_typed_factors
from cumulant.model.fields import shown
from cumulant.model.model import Model
from cumulant.model.names import Names
from cumulant.numerics.kernels import Floats

_MOST_WARNINGS = 10
_END_OF_ROW = " -1 "  # no probability is negative, so this shows where each row ended


def _scan(text: str) -> Floats:
    return scan(text.replace("\N{NO-BREAK SPACE}", " ").encode())  # as in a table copied from a web page


class _Unread(NamedTuple):
    text: str
    row_count: int
    width: int
    check: Callable[[], Any]


class States(dict[str, int]):
    """A variable's states, with their positions. Variables with the same states share one."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, names: Sequence[str]) -> None:
        # Hugin leaves unlabelled states empty.
        self.names = [name or str(position) for position, name in enumerate(names)]
        super().__init__((name, position) for position, name in enumerate(self.names))


class Network:
    """Each `place` is whatever `line_of` turns into a line number, which is worked out only for an error."""

    def __init__(self, line_of: Callable[[Any], int]) -> None:
        self._line_of = line_of
        self.positions: dict[str, int] = {}
        self._states: list[States] = []
        self._known_states: dict[tuple[str, ...], States] = {}
        self._places: list[Any] = []
        self._has_table = bytearray()
        self._scopes, self._scope_start = array("i"), array("q", [0])
        self._tables: list[Floats | _Unread] = []
        self._typed: dict[int, tuple[Any, dict[str, Any]]] = {}  # by position, with its place
        self._implied_entries = 0

    def fail(self, place: Any, cause: str, error: type[CumulantError] = InvalidModel) -> NoReturn:
        raise error(f"line {self._line_of(place)}: {cause}")

    def refuse(self, place: Any, feature: str, remedy: str = "") -> NoReturn:
        self.fail(place, f"{feature} are not supported. {remedy}".strip())

    def add_variable(self, place: Any, name: str, states: Sequence[str]) -> None:
        if not name:
            self.fail(place, "a variable has no name.")
        if self.positions.setdefault(name, len(self._states)) != len(self._states):
            self.fail(place, f"variable {shown(name)} is declared twice.")
        if (key := tuple(states)) not in self._known_states:
            if not 0 < len(states) <= limits.MAX_STATES:
                self.fail(place, f"variable {shown(name)} must have from 1 to {limits.MAX_STATES:,} states.")
            self._known_states[key] = new = States(states)
            if len(new) < len(states):
                repeated, _ = Counter(new.names).most_common(1)[0]
                self.fail(place, f"variable {shown(name)} has the state {shown(repeated)} twice.")
        self._states.append(self._known_states[key])
        self._has_table.append(False)
        self._places.append(place)

    def states(self, name: str) -> States:
        return self._states[self.positions[name]]

    def _claim(self, place: Any, child: str, parents: Sequence[str]) -> list[int]:
        try:
            scope = [self.positions[name] for name in (*parents, child)]
        except KeyError as missing:
            self.fail(place, f"variable {shown(missing.args[0])} is not declared.")
        if self._has_table[scope[-1]]:
            self.fail(place, f"variable {shown(child)} has a second table.")
        if len(set(scope)) < len(scope):
            self.fail(place, f"the table of {shown(child)} names a variable twice.")
        self._has_table[scope[-1]] = True
        return scope

    def add_typed(self, place: Any, child: str, parents: Sequence[str], fields: Callable[[], dict[str, Any]]) -> None:
        """A noisy factor for `child`. `fields` gives all but its scope, once the variables are known to exist."""
        self._claim(place, child, parents)
        position = len(self._typed) + len(self._scope_start) - 1
        self._typed[position] = place, {"scope": [*parents, child], **fields()}

    def begin_table(self, place: Any, child: str, parents: Sequence[str]) -> list[States]:
        """The axes of a new table for `child`, whose own is the last. Its numbers are the next to be added."""
        if len(scope := self._claim(place, child, parents)) > limits.MAX_ARITY:
            self.fail(place, f"the table of {shown(child)} has more than {limits.MAX_ARITY} variables.", TooLarge)
        self._scopes.extend(scope)
        self._scope_start.append(len(self._scopes))
        return [self._states[variable] for variable in scope]

    def numbers(self, place: Any, text: str, count: int, child: str) -> Floats:
        """Exactly `count` probabilities, between blanks."""
        if "#" in text:
            self.fail(place, f"in the table of {shown(child)}, expected a number but found '#'.")
        try:
            values = _scan(text)
        except BadNumber as bad:
            self.fail(place, f"in the table of {shown(child)}, {bad.cause}")
        if len(values) != count:
            self.fail(place, f"expected {count:,} numbers for {shown(child)}, but found {len(values):,}.")
        if values.min() < 0:
            self.fail(place, f"the table of {shown(child)} has the negative entry {values.min():.15g}.")
        return values

    def filled(self, place: Any, shape: Sequence[int], row: Floats | float) -> Floats:
        """A table that the file does not spell out, with this row throughout."""
        self._implied_entries += math.prod(shape)
        if self._implied_entries > MAX_IMPLIED_ENTRIES:
            self.fail(place, f"the file implies more than {MAX_IMPLIED_ENTRIES:,} table entries.", TooLarge)
        return np.full((math.prod(shape[:-1]), shape[-1]), row)

    def function_table(self, place: Any, child: str, shape: Sequence[int], results: Sequence[int]) -> Floats:
        """The table of a child that is sure to have these states, one for each row."""
        if len(results) != (count := math.prod(shape[:-1])):
            self.fail(place, f"expected {count:,} resulting states for {shown(child)}, but found {len(results):,}.")
        table = self.filled(place, shape, 0.0)
        table[np.arange(count), results] = 1.0
        return table

    def add_table(self, values: Floats) -> None:
        self._tables.append(values.ravel())

    def add_rows(self, rows: list[str], width: int, check: Callable[[], Any]) -> None:
        """A table as texts of `width` numbers each. `check` is called if any text is wrong, to raise at its line."""
        self._tables.append(_Unread(_END_OF_ROW.join(rows), len(rows), width, check))

    def add_text(self, place: Any, child: str, text: str, count: int) -> None:
        self.add_rows([text], count, partial(self.numbers, place, text, count, child))

    def model(self, reorder: Callable[[Model], Model] = lambda model: model) -> Model:
        """`reorder` is for tables that were not added with the child fastest."""
        if not self._states:
            self.fail(0, "the file declares no variable. Check its format.")
        names, warnings = list(self.positions), self._fill_unassessed() if self._typed else ()
        values = self._values()
        if (bare := self._has_table.find(False)) >= 0:
            self.fail(
                self._places[bare], f"variable {shown(names[bare])} has no table. Check that the file is complete."
            )
        states = [states.names for states in self._states]
        model = packed_factor_graph(
            Names(np.array(list(map(len, states)), np.int32), names, states),
            np.array(self._scope_start, np.int64),
            np.array(self._scopes, np.int32),
            values,
            "potential",
        )
        return networks.if_qualified(self._with_typed(reorder(replace(model, warnings=warnings))))

    def _fill_unassessed(self) -> tuple[str, ...]:
        """The editors that write noisy tables also save variables that are not yet joined to any other."""
        joined = {name for _, factor in self._typed.values() for name in factor["scope"]}
        used = set(self._scopes)
        loose = [name for name, variable in self.positions.items() if variable not in used and name not in joined]
        for name in loose:
            (states,) = self.begin_table(0, name, [])
            self.add_table(np.full(len(states), 1 / len(states)))
        cause = "is in no table, so its states are taken as equally likely. Check that the file is complete."
        return tuple(f"Variable {shown(name)} {cause}" for name in loose[:_MOST_WARNINGS])

    def _with_typed(self, model: Model) -> Model:
        try:
            return with_typed_factors(model, [(position, factor) for position, (_, factor) in self._typed.items()])
        except InvalidModel as error:
            position, _, cause = error.detail.removeprefix("factors[").partition("].")
            place, factor = self._typed[int(position)]
            self.fail(place, f"in the {factor['type']} of {shown(factor['scope'][-1])}, {cause}")

    def _values(self) -> Floats:
        """The tables, one after another. All their text is read in one go."""
        unread = [table for table in self._tables if isinstance(table, _Unread)]
        text = _END_OF_ROW.join([*(table.text for table in unread), ""])
        try:
            numbers = np.empty(0) if "#" in text else _scan(text)
        except BadNumber:
            numbers = np.empty(0)
        # As floats, since a declared size may be past any integer.
        widths = np.repeat([table.width + 1.0 for table in unread], np.array([t.row_count for t in unread], int))
        if not np.array_equal(np.flatnonzero(numbers < 0) + 1, np.cumsum(widths)):
            for table in unread:
                table.check()
        numbers, end, parts = numbers[numbers >= 0], 0, [np.empty(0)]
        if len(unread) == len(self._tables):
            return numbers
        for part in self._tables:
            if isinstance(part, _Unread):
                begin, end = end, end + part.row_count * part.width
                part = numbers[begin:end]
            parts.append(part)
        return np.concatenate(parts)
