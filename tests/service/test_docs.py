"""Runs every `sh` and `python` block of the README and the docs, in order, against a real server.

A page's Python blocks share their names. On the line before a block, `<!-- not run: reason -->` leaves it out, and
`<!-- needs: module -->` leaves it out where that module is not installed. A `json` block with a `kind` must be a model.

A `text` or `json` block right after one that is run is its output. There `...` stands for anything, JSON may leave out
members, a number need only agree to the digits shown, and seconds are not compared. Nor is any number, after the line
`<!-- varies: reason -->`.
"""

import contextlib
import decimal
import importlib.util
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cumulant

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- (not run|needs|varies): ([^\n]+) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)( s\b)?")
LINK = re.compile(r"\]\((?!https?:|#)([^)#\s]+)")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_runs(page, server, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("CUMULANT_URL", raising=False)
    text, names = page.read_text(), {"__name__": "__main__"}
    blocks = list(BLOCK.finditer(text))
    for block, after in zip(blocks, [*blocks[1:], None], strict=False):
        mark, note, language, code = block.groups()
        if mark == "not run" or (mark == "needs" and importlib.util.find_spec(note) is None):
            continue
        code = re.sub(r"(http://)?(127\.0\.0\.1|localhost):8000", server.url, code)
        line = text.count("\n", 0, block.start(4))
        place = f"{page.name}:{line + 1}\n{code}"
        has_output = after and after[3] in ("text", "json") and text[block.end() : after.start()].isspace()
        if language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(compile("\n" * line + code, page, "exec"), names)
            printed = output.getvalue()
        elif language in ("sh", "bash", "shell"):
            printed = run_shell(code, place, may_fail=has_output)
        else:
            if language == "json" and re.match(r'\s*\{\s*"kind"', code):
                cumulant.from_dict(json.loads(code))
            continue
        if has_output:
            assert agrees(after[4], printed, after[3], varies=after[1] == "varies"), f"{place}\nprinted\n{printed}"


def run_shell(code, place, may_fail):
    """Standard output or, where an error is shown, whatever was printed."""
    script = 'curl() { command curl --fail-with-body "$@"; }\n' + code  # curl itself succeeds on any answer
    done = subprocess.run(["bash", "-e", "-o", "pipefail", "-c", script], capture_output=True, text=True, timeout=300)
    assert may_fail or done.returncode == 0, f"{place}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
    return done.stdout or done.stderr


def agrees(shown, printed, language, varies=False):
    if language == "json":
        return values_agree(json.loads(shown, parse_float=decimal.Decimal), json.loads(printed), varies)
    numbers = []

    def pattern_of(piece):
        parts = NUMBER.split(piece)
        numbers.extend(zip(parts[1::3], parts[2::3], strict=True))
        return NUMBER.pattern.join(map(re.escape, parts[::3]))

    shown, printed = (" ".join((text.replace("█", "") if varies else text).split()) for text in (shown, printed))
    found = re.fullmatch(".*?".join(pattern_of(piece.strip()) for piece in shown.split("...")), printed)
    return bool(found) and all(
        values_agree(decimal.Decimal(number), float(other), varies or is_seconds)
        for (number, is_seconds), other in zip(numbers, found.groups()[::2], strict=True)
    )


def values_agree(shown, value, varies):
    if shown in ("...", ["..."]):
        return True
    if isinstance(shown, dict) and isinstance(value, dict):
        return all(k in value and values_agree(v, value[k], varies or k == "seconds") for k, v in shown.items())
    if isinstance(shown, list) and isinstance(value, list):
        return len(shown) == len(value) and all(map(values_agree, shown, value, [varies] * len(shown)))
    if type(shown) in (int, decimal.Decimal) and type(value) in (int, float):
        rounding = 0.5 * 10.0 ** decimal.Decimal(shown).as_tuple().exponent
        return varies or value == pytest.approx(float(shown), abs=rounding, rel=1e-9)
    return type(shown) is type(value) and shown == value


@pytest.mark.parametrize(
    ("shown", "printed", "language", "expected"),
    [
        ("log Z  -1.02 in 0.04 s.", "log Z -1.0215 in 3.10 s.", "text", True),
        ("log Z  -1.03", "log Z -1.0215", "text", False),
        ("a 1\n...\nz 2", "a 1\nb 7\nz 2", "text", True),
        ("a 1", "a 1\nb 7", "text", False),
        ('{"a": 0.33, "seconds": 1, "runs": ["..."]}', '{"a": 0.333, "b": 1, "seconds": 9, "runs": []}', "json", True),
        ('{"a": 0.34}', '{"a": 0.333}', "json", False),
        ('{"c": null}', '{"a": 1}', "json", False),
        ('{"exact": true}', '{"exact": false}', "json", False),
    ],
)
def test_a_wrong_output_is_noticed(shown, printed, language, expected):
    assert agrees(shown, printed, language) == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file(page):
    targets = LINK.findall(BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
