"""BIF, the Bayesian Interchange Format, as JavaBayes, bnlearn, pgmpy and aGrUM write it."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cumulant.formats import renaming
from cumulant.formats.network import Network, States
from cumulant.formats.text import decode, without_comments
from cumulant.model.fields import shown
from cumulant.model.model import Model
from cumulant.numerics.kernels import Floats

_QUOTED = r'"[^"]*+"'
_PLAIN = rf'(?:[^"{{}}]++|{_QUOTED})'
_PLAIN_PROPERTY = r'property\b[^";{}\n]{0,500}+;'  # it may hold a URL
_COMMENT = re.compile(rf"({_QUOTED}|{_PLAIN_PROPERTY})|//[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_BLOCK = re.compile(
    rf"(network|variable|probability)\b({_PLAIN}*+)\{{((?:{_PLAIN}|\{{{_PLAIN}*+\}})*+)\}}\s*+;?|\S++", re.IGNORECASE
)
_BRACKETED = r'[(\[][^()\[\]";]*+[)\]]'  # such as the interval (0, 2], whose comma separates no names
_NAME = re.compile(rf'{_QUOTED}|(?:[^\s,"(\[]++|{_BRACKETED}|[(\[])++')
_PROPERTY = rf'property\b(?P<property>(?:[^";]++|{_QUOTED})*+)(?:;|\Z)'
_WRAPPER = re.compile(
    rf'\s*+network\b{_PLAIN}*+\{{(?:\s*+property\b(?:[^";{{}}]++|{_QUOTED})*+;)*+(?=\s*+(?:variable|probability)\b)',
    re.IGNORECASE,
)
_IN_VARIABLE = re.compile(
    rf"{_PROPERTY}|type\s++discrete\s*+\[\s*+(?P<count>[0-9]{{1,9}})\s*+\]\s*+\{{(?P<states>{_PLAIN}*+)\}}\s*+;?|\S++",
    re.IGNORECASE,
)
_ROW = rf'\((?P<labels>(?:[^"()\[]++|{_QUOTED}|{_BRACKETED}(?!\s*+[-+.\d])|[(\[])*+)\)'
_IN_PROBABILITY = re.compile(
    rf"(?:{_ROW}|(?P<word>table|default)\b)(?P<numbers>[^;]*+);|{_PROPERTY}|\S++", re.IGNORECASE
)
_SIMPLE_NAME = re.compile(r'[^\s,;()"]{1,64}')
_HEAD_NAME = re.compile(rf'{_QUOTED}|[^\s,|"]++')
_FUNCTION = re.compile(r"\s*+function\s++(\w++)\s*+", re.IGNORECASE)


def read(data: bytes) -> Model:
    text = decode(data)
    if "//" in text or "/*" in text:
        text = without_comments(text, _COMMENT)
    network = Network(lambda place: text.count("\n", 0, place) + 1)
    tables = []
    states_in: dict[str, list[str]] = {}  # many variables are declared in the same words
    for block in _BLOCK.finditer(text, *_span_of_blocks(text)):
        if not block[1]:
            expected = "a network, variable or probability block with its closing brace"
            network.fail(block.start(), f"expected {expected}, but found {shown(block[0])}.")
        if block[1].lower() == "variable":
            name = block[2].strip().strip('"')
            if block[3] not in states_in:
                states_in[block[3]] = _states(network, block, name)
            network.add_variable(block.start(), name, states_in[block[3]])
        elif block[1].lower() == "probability":
            tables.append(block)
    row_labels = functools.cache(_row_labels)
    for block in tables:
        _read_table(network, block, row_labels)
    return renaming.restored(network.model(), data)


def _span_of_blocks(text: str) -> tuple[int, int]:
    """Some writers put them all inside the `network` block."""
    if not (wrapper := _WRAPPER.match(text)):
        return 0, len(text)
    body = text.rstrip().removesuffix(";").rstrip()
    return wrapper.end(), len(body.removesuffix("}"))


def _statements(pattern: re.Pattern[str], block: re.Match[str]) -> Iterator[re.Match[str]]:
    return pattern.finditer(block.string, *block.span(3))


def _names(text: str, count: int | None = None) -> list[str]:
    """A list with or without commas. Bare names may hold blanks where only that gives the right count."""
    names = _NAME.findall(text)
    if count is not None and len(names) != count and '"' not in text:
        return [name.strip() for name in text.split(",") if name.strip()]
    return [name.strip('"') for name in names] if '"' in text else names


def _states(network: Network, block: re.Match[str], name: str) -> list[str]:
    states: list[str] = []
    for statement in _statements(_IN_VARIABLE, block):
        if statement["count"] and not states:
            states = _names(statement["states"], count := int(statement["count"]))
            if len(states) != count:
                network.fail(statement.start(), f"{shown(name)} declares {count} states, but lists {len(states)}.")
        elif statement["property"] is None:
            if "continuous" in block[3].lower():
                network.refuse(statement.start(), "continuous variables")
            expected = "one `type discrete [ n ] { states };`"
            network.fail(statement.start(), f"expected {expected} for {shown(name)}, but found {shown(statement[0])}.")
    return states


def _read_table(network: Network, block: re.Match[str], row_labels: Callable[..., list[str]]) -> None:
    """Nearly every table is plain rows, labelled as `(a, b)`, or one `table` with no parents: these go quickly."""
    child, parents = _family(network, block)
    if "function" in block[3].lower() and _is_noisy_max(network, block, child):
        return network.add_typed(block.start(), child, parents, lambda: _noisy_max(network, block, child, parents))
    axes = network.begin_table(block.start(), child, parents)
    shape = list(map(len, axes))
    *statements, rest = block[3].replace(",", " ").replace("(", "( ").split(";")
    careful = functools.partial(_table, network, block, child, parents, shape)
    is_plain = len(statements) == math.prod(shape[:-1]) and not rest.strip()
    if is_plain and (labels := row_labels(*axes[:-1])):
        parts = (statement.partition(")" if parents else "table") for statement in statements)
        rows = {" ".join(label.split()): numbers for label, found, numbers in parts if found}
        with contextlib.suppress(KeyError):
            return network.add_rows([rows[label] for label in labels], shape[-1], careful)
    return network.add_table(careful())


def _is_noisy_max(network: Network, block: re.Match[str], child: str) -> bool:
    for statement in _statements(_IN_PROBABILITY, block):
        if function := _FUNCTION.fullmatch(statement["property"] or ""):
            if function[1].lower() != "max":
                remedy = f"Write out every row of {shown(child)}."
                network.refuse(statement.start(), f"tables of function {shown(function[1])}", remedy)
            return True
    return False


def _noisy_max(network: Network, block: re.Match[str], child: str, parents: list[str]) -> dict[str, Any]:
    """The row of all first states is the leak. Each other row has one parent in a later state, and is its effect."""
    width, rows = len(network.states(child)), {}
    for row in _statements(_IN_PROBABILITY, block):
        if row["property"] is not None:
            continue
        states = [] if row["labels"] is None else _row_states(network, row, parents)
        key = tuple((parent, state) for parent, state in enumerate(states) if state)
        if (parents and not states) or len(key) > 1 or key in rows or row["numbers"] is None:
            cause = "has one row for each cause alone, with at most one parent past its first state"
            network.fail(row.start(), f"the noisy-MAX of {shown(child)} {cause}, but found {shown(row[0])}.")
        rows[key] = _numbers(network, row, width, child)
    sizes, neutral = [len(network.states(parent)) for parent in parents], np.eye(1, width)[0]
    if len(rows) < (needed := 1 + sum(sizes) - len(sizes)):
        network.fail(block.start(), f"the noisy-MAX of {shown(child)} needs {needed:,} rows, but has {len(rows):,}.")
    effects = [[neutral, *(rows[((k, state),)] for state in range(1, size))] for k, size in enumerate(sizes)]
    return {"type": "noisy_max", "effects": effects, "leak": rows[()]}


def _row_labels(*parents: States) -> list[str]:
    """The words before each row's closing bracket. Empty where names would make them ambiguous."""
    if not all(_SIMPLE_NAME.fullmatch(name) for states in parents for name in states):
        return []
    return ["( " * bool(parents) + " ".join(names) for names in itertools.product(*parents)]


def _table(network: Network, block: re.Match[str], child: str, parents: list[str], shape: list[int]) -> Floats:
    rows: list[re.Match[str]] = []
    whole: dict[str, re.Match[str]] = {}
    for statement in _statements(_IN_PROBABILITY, block):
        if statement["labels"] is not None:
            rows.append(statement)
        elif statement["word"]:
            if whole.setdefault(statement["word"].lower(), statement) is not statement:
                network.fail(statement.start(), f"{shown(child)} has a second `{statement['word']}`.")
        elif statement["property"] is None:
            expected = "`table`, `default` or a row, ending in a semicolon"
            network.fail(statement.start(), f"expected {expected}, but found {shown(statement[0])}.")
    row_count = math.prod(shape[:-1])
    if "table" in whole:
        table = _numbers(network, whole["table"], math.prod(shape), child).reshape(shape[-1], row_count).T.copy()
    elif "default" in whole:
        table = network.filled(block.start(), shape, _numbers(network, whole["default"], shape[-1], child))
    elif len(rows) < row_count:
        network.fail(block.start(), f"{shown(child)} needs {row_count:,} rows, or a `default`, but has {len(rows):,}.")
    else:
        table = None
    filled: dict[tuple[int, ...], Floats] = {}
    for row in rows:
        if (position := tuple(_row_states(network, row, parents))) in filled:
            network.fail(row.start(), f"the row {shown(row['labels'])} is given twice.")
        filled[position] = _numbers(network, row, shape[-1], child)
    table = np.empty((row_count, shape[-1])) if table is None else table
    for position, values in filled.items():
        table.reshape(shape)[position] = values
    return table


def _family(network: Network, block: re.Match[str]) -> tuple[str, list[str]]:
    head = block[2].strip()
    inside = head[1:-1] if head.startswith("(") and head.endswith(")") else ""
    names = [name.strip('"') for name in _HEAD_NAME.findall(inside)]
    if not all(name in network.positions for name in names) and '"' not in inside:
        spaced = [name.strip() for name in re.split("[,|]", inside)]
        names = spaced if spaced[0] in network.positions else names
    if not names:
        network.fail(block.start(), "expected `probability ( child | parents )`.")
    if '"' not in inside and "|" in inside and inside.partition("|")[0].strip() != names[0]:
        network.refuse(block.start(), "tables without exactly one child")
    return names[0], names[1:]


def _numbers(network: Network, statement: re.Match[str], count: int, child: str) -> Floats:
    return network.numbers(statement.start(), statement["numbers"].replace(",", " "), count, child)


def _row_states(network: Network, row: re.Match[str], parents: list[str]) -> list[int]:
    labels = _names(row["labels"], len(parents))
    if len(labels) != len(parents):
        network.fail(
            row.start(), f"the row {shown(row['labels'])} must name one state of each of {len(parents)} parents."
        )
    for label, parent in zip(labels, parents, strict=True):
        if label not in network.states(parent):
            network.fail(row.start(), f"{shown(label)} is not a state of {shown(parent)}.")
    return [network.states(parent)[label] for label, parent in zip(labels, parents, strict=True)]
