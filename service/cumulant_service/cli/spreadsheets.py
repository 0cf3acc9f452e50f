"""Cases from CSV as spreadsheets save it, and CSV that is safe to open in one."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cumulant import formats
from cumulant.errors import CumulantError, InvalidRequest
from cumulant.formats.text import decode
from cumulant.model.fields import shown
from cumulant.model.names import Names

_TITLE_ROWS = 20  # how far down the header is looked for
_UNREADABLE = -2
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "*"}
# A comma before just three digits could group thousands, so that is left unread.
_RETYPED_NUMBER = re.compile(r"[+-]?(?:[0-9]+|[0-9]*(?:\.|,(?![0-9]{3}$))[0-9]+)(?:e[+-]?[0-9]{1,2})?")

Finder = Callable[[str], int | None]


@dataclass
class Cases:
    variables: list[str]
    rows: NDArray[np.int32]  # states' positions, and -1 where a cell is empty
    lines: NDArray[np.int64]
    ids: list[str] | None
    faults: dict[int, str]  # why a row cannot be read. Its cells are no state's position, so its case fails.


def read_cases(
    path: Path, names: Names, id_column: str = "id", ignored: Collection[str] = (), encoding: str | None = None
) -> Cases:
    """The header names variables, and each row below it gives their states by name."""
    try:
        cases = _cases(decode(formats.as_utf8(formats.contents(path), encoding)), names, id_column, ignored)
    except (CumulantError, csv.Error) as error:
        detail = str(error).replace("a model file's `encoding`", "--csv-encoding")
        raise InvalidRequest(f"{path}: {detail}") from None
    cases.faults = {row: f"{path}: {detail}" for row, detail in cases.faults.items()}
    return cases


def _cases(text: str, names: Names, id_column: str, ignored: Collection[str]) -> Cases:
    find = _finder(names)
    delimiter, header_row = _layout(text, names, find)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    header = [cell.strip() for cell in next(islice(reader, header_row, None))]
    header_line = reader.line_num
    rows: list[list[str]] = []
    lines: list[int] = []
    faults = {}
    for row in reader:
        if not "".join(row).strip() and len(row) != len(header):
            continue
        if len(row) != len(header):
            if "\n" in "".join(row):  # it may have swallowed other rows
                raise InvalidRequest(f"line {lines[-1] + 1 if lines else header_line + 1}: a quote is not closed.")
            if "".join(row[len(header) :]).strip() or any(header[len(row) :]):
                faults[len(rows)] = f"line {reader.line_num}: {len(row)} cells, but the header has {len(header)}."
            row = (row + [""] * len(header))[: len(header)]
        rows.append(row)
        lines.append(reader.line_num)
    is_filled = np.array([bool("".join(row).strip()) for row in rows], bool)
    is_filled[list(faults)] = True
    if not is_filled.any():
        raise InvalidRequest(f"line {header_line}: no row follows the header.")
    columns, ids = {}, None
    for index, (title, cells) in enumerate(zip(header, zip(*rows, strict=True), strict=True)):
        variable = find(title)
        if title in ignored or not (title or "".join(cells).strip()):
            continue
        if variable is None and ids is None and (title.casefold() == id_column.casefold() or not (title or index)):
            ids = [cell.strip() for cell in cells]  # pandas and R leave the first column's title empty
            continue
        if variable is None:
            variable = names.resolve(title, f"line {header_line}, column {index + 1} (--ignore skips a column)")
        if variable in columns:
            raise InvalidRequest(f"line {header_line}: there are two columns for {shown(title)}.")
        columns[variable] = _positions(cells, states := names.states_of(variable))
        for at in np.flatnonzero(np.array(columns[variable]) == _UNREADABLE).tolist():
            listed = ", ".join(map(shown, states[:12])) + ", ..." * (len(states) > 12)
            place = f"line {lines[at]}, column {shown(title)}"
            faults.setdefault(at, f"{place}: there is no state {shown(cells[at])}. The states are {listed}.")
    table = np.array(list(columns.values()), np.int32).reshape(-1, len(rows)).T.copy()
    table[list(faults)] = _UNREADABLE
    # With no ids, answers are matched by their order, so a row of empty cells among the others stays a case.
    kept = np.flatnonzero(is_filled) if ids else np.arange(np.flatnonzero(is_filled)[-1] + 1)
    variables = [names.variable(variable) for variable in columns]
    faults = {int(np.searchsorted(kept, row)): detail for row, detail in faults.items()}
    return Cases(variables, table[kept], np.array(lines)[kept], ids and [ids[row] for row in kept.tolist()], faults)


def _finder(names: Names) -> Finder:
    """Finds a column's variable, whatever the case of its title if only one fits."""
    loose = _by_retyped(names.variables or ())

    def find(title: str) -> int | None:
        found = names.find_variable(title)
        return loose.get(_as_retyped(title)) if found is None else found

    return find


def _by_retyped(labels: Sequence[str]) -> dict[str | float, int | None]:
    positions: dict[str | float, int | None] = {}
    for position, key in enumerate(map(_as_retyped, labels)):
        positions[key] = None if key in positions else position
    return positions


def _layout(text: str, names: Names, find: Finder) -> tuple[str, int]:
    """The delimiter and the header's row: the first row that names a variable, split so that it names the most."""
    found = []
    for delimiter in ",;\t|":
        try:
            rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for index, row in enumerate(islice(rows, _TITLE_ROWS)):
                if count := sum(find(cell.strip()) is not None for cell in row):
                    found.append((index, -count, delimiter))
                    break
                if sum(bool(cell.strip()) for cell in row) > 1 and names.variables is None:
                    break  # where variables are numbered, a row of states looks like a header
        except csv.Error:
            continue
    if not found:
        raise InvalidRequest(
            f"line 1: expected a header with the model's variables, such as {shown(names.variable(0))}."
        )
    row_index, _, delimiter = min(found)
    return delimiter, row_index


def _positions(cells: Sequence[str], states: Sequence[str]) -> list[int]:
    exact = {state: position for position, state in enumerate(states)}
    loose = _by_retyped(states)
    known: dict[str, int] = {}
    for cell in dict.fromkeys(cells):
        key = _as_retyped(cell)
        found = exact.get(cell, exact.get(cell.strip(), loose.get(key, -1 if key in _MISSING else None)))
        known[cell] = _UNREADABLE if found is None else found
    return list(map(known.__getitem__, cells))


def _as_retyped(name: str) -> str | float:
    """What is left of a name once a spreadsheet has made `true` TRUE and `1.5` 1,50."""
    name = unicodedata.normalize("NFKC", name).strip().removeprefix("'").casefold()
    return float(name.replace(",", ".")) if _RETYPED_NUMBER.fullmatch(name) else name
