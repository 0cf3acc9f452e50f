"""A batch's results as CSV that is safe to open in a spreadsheet, a few cases at a time."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import orjson

from cumulant.operations.batches import stacking

OUTPUTS = tuple(output for output in stacking.OUTPUTS if output != "belief_arrays")
_NUMBER = re.compile(r"[+-]?[0-9]+(?:\.[0-9]+)?")
# A spreadsheet that splits at semicolons or tabs starts a cell after each.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])""")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


class BatchCsv:
    """A row for each case, in order, labelled by `ids`, by its own id or by its number from 1.

    The first case with an answer gives the columns, so the rows of any problems before it wait for that.
    """

    def __init__(self, ids: Sequence[str] | None = None, first: int = 0, errors: bool = False) -> None:
        """With `errors`, a last column for each output holds its error."""
        self._ids, self._position, self._errors = ids, first, errors
        self._outputs: list[str] = []
        self._width: int | None = None
        self._waiting: list[str] = []

    def add(self, results: Iterable[dict[str, Any]]) -> str:
        lines = []
        for result in results:
            label = cell(self._ids[self._position] if self._ids else str(result.get("id", self._position + 1)))
            self._position += 1
            if "problem" not in result:
                lines += [self._begin(result), self._row(label, result)]
            elif self._width is None:
                self._waiting.append(f"{label},{result['problem']['code']}")
            else:
                lines.append(f"{label},{result['problem']['code']}{',' * self._width}\n")
        return "".join(lines)

    def end(self) -> str:
        return self._begin({})

    def _begin(self, example: dict[str, Any]) -> str:
        if self._width is not None:
            return ""
        self._outputs = [name for name in OUTPUTS if name in example]
        titles = [title for name in self._outputs for title in stacking.titles(name, example[name])]
        titles += [f"{name}_error" for name in self._outputs if self._errors]
        self._width = len(titles)
        return line(["id", "status", *titles]) + "".join(f"{row}{',' * len(titles)}\n" for row in self._waiting)

    def _row(self, label: str, result: dict[str, Any]) -> str:
        is_exact = set(self._outputs) <= set(result["diagnostics"]["exact_outputs"])
        numbers = [number for name in self._outputs for number in stacking.numbers(name, result[name])]
        numbers += [_error(name, result) for name in self._outputs if self._errors]
        cells = orjson.dumps(numbers).decode()[1:-1].replace("null", "")
        return f"{label},{'exact' if is_exact else 'approximate'},{cells}\n"


def _error(output: str, result: dict[str, Any]) -> float | None:
    value, diagnostics = result[output], result["diagnostics"]
    if isinstance(value, dict) and isinstance(value.get("exact"), bool):
        return value.get("error")
    return 0 if output in diagnostics["exact_outputs"] else diagnostics.get("errors", {}).get(output)


def cell(name: str) -> str:
    """A name as a CSV cell that no spreadsheet takes for a formula."""
    if _NUMBER.fullmatch(name):
        return name
    text = _FORMULA.sub(r"\1'", name)
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text


def line(names: Iterable[str]) -> str:
    return ",".join(map(cell, names)) + "\n"
