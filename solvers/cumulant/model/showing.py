"""Rows of cells as a table for people: aligned text, or HTML for a notebook. The first row is the heading."""

import html
from collections.abc import Iterable, Sequence
from itertools import islice

Rows = Iterable[Sequence[str]]
NOTEBOOK_ROWS = 60


def printable(text: str) -> str:
    """Names come from files, and must not reach the terminal as control codes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def as_text(rows: Rows, most: int, more: str = "... and more.") -> str:
    """The rows are equally long."""
    cells = [[printable(cell) for cell in row] for row in islice(rows, most + 1)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in cells[:most]]
    return "".join(lines) + f"{more}\n" * (len(cells) > most)


def as_html(rows: Rows, caption: str = "") -> str:
    lines = [f"<caption>{html.escape(caption)}</caption>"] * bool(caption)
    for index, row in enumerate(islice(rows, NOTEBOOK_ROWS + 2)):
        cells = [f"<td>{html.escape(cell)}</td>" if index else f"<th>{html.escape(cell)}</th>" for cell in row]
        lines.append(f"<tr>{''.join(cells) if index <= NOTEBOOK_ROWS else '<td>...</td>'}</tr>")
    # These classes keep MathJax from reading a name's dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</table>'
