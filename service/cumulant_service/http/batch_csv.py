"""A batch's results as CSV that is safe to open in a spreadsheet, a few cases at a time."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import orjson

from cumulant.operations.batches import stacking

OUTPUTS = tuple(output for output in stacking.OUTPUTS if output != "belief_arrays")
_NUMBER = re.compile(r"[+-]?[0-9]+(?:\.[0-9]+)?")
# A spreadsheet that splits at semicolons or tabs starts a cell after each.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])""")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')

Answer = dict[str, Any]


class BatchCsv:
    """A row for each case, in order, labelled by `ids`, by its own id or by its number from 1.

    The first case that has every output gives the columns, so the rows of any before it wait for that.
    """

    def __init__(self, ids: Sequence[str] | None = None, first: int = 0, errors: bool = False) -> None:
        """With `errors`, a last column for each output holds its error."""
        self._ids, self._position, self._errors = ids, first, errors
        self._widths: dict[str, int] | None = None  # of each output
        self._waiting: list[tuple[str, Answer | str]] = []  # labels, with an answer or a problem's code

    def add(self, results: Iterable[dict[str, Any]]) -> str:
        heading = ""
        for result in results:
            label = cell(self._ids[self._position] if self._ids else str(result.get("id", self._position + 1)))
            self._position += 1
            self._waiting.append((label, result["problem"]["code"] if "problem" in result else result))
            if self._widths is None and "problem" not in result and not _lacks_an_output(result):
                heading = self._heading(result)
        return "" if self._widths is None else heading + self._rows(self._widths)

    def end(self) -> str:
        if self._widths is not None:
            return ""
        example = {name: value for _, case in self._waiting if isinstance(case, dict) for name, value in case.items()}
        return self._heading(example) + self._rows(self._widths or {})

    def _heading(self, example: Answer) -> str:
        titles = {name: stacking.titles(name, example[name]) for name in OUTPUTS if name in example}
        self._widths = {name: len(own) for name, own in titles.items()}
        errors = [f"{name}_error" for name in titles if self._errors]
        return line(["id", "status", *chain.from_iterable(titles.values()), *errors])

    def _rows(self, widths: dict[str, int]) -> str:
        waiting, self._waiting, empty = self._waiting, [], "," * (sum(widths.values()) + self._errors * len(widths))
        return "".join(
            f"{label},{case}{empty}\n" if isinstance(case, str) else f"{label},{self._cells(case, widths)}\n"
            for label, case in waiting
        )

    def _cells(self, answer: Answer, widths: dict[str, int]) -> str:
        is_exact = widths.keys() <= set(answer["diagnostics"]["exact_outputs"]) and not _lacks_an_output(answer)
        numbers: list[Any] = []
        for name, width in widths.items():
            numbers += stacking.numbers(name, answer[name]) if name in answer else [None] * width
        numbers += [_error(name, answer) for name in widths if self._errors]
        return f"{'exact' if is_exact else 'approximate'},{orjson.dumps(numbers).decode()[1:-1].replace('null', '')}"


def _lacks_an_output(answer: Answer) -> bool:
    """One that the time did not reach is left out, and is named only among the errors."""
    return any(name in OUTPUTS and name not in answer for name in answer["diagnostics"].get("errors", ()))


def _error(output: str, answer: Answer) -> float | None:
    value, diagnostics = answer.get(output), answer["diagnostics"]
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
