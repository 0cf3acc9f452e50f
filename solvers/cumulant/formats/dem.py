"""stim's detector error models: independent errors, and detectors and observables that are each the parity of some."""

import re
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np

from cumulant.errors import CumulantError, InvalidModel, TooLarge
from cumulant.formats.text import decode
from cumulant.model import typed_arrays
from cumulant.model.fields import shown
from cumulant.model.model import Model

_INSTRUCTION = re.compile(r"\s*+(?:(\w++)(?:\[[^\]]*+\])?+(?:\(([^)]*+)\))?+([^#{}]*+)(\{)?+|(\})|#.*+|$)")
_TARGET = re.compile(r"[DdLl]\d{1,15}")
_MOST_ITEMS = 5_000_000  # errors, targets, detectors or observables, with every repeat written out


@dataclass
class _Block:
    """Its errors and targets, with detectors numbered from where it begins."""

    line: int = 0
    repeats: int = 1
    chances: list[float] = field(default_factory=list)
    targets: list[tuple[int, int]] = field(default_factory=list)  # (error, detector), or (error, ~observable)
    shift: int = 0
    detectors: int = 0
    observables: int = 0

    def name(self, target: str) -> int:
        number = int(target[1:])
        if target[0] in "Ll":
            self.observables = max(self.observables, number + 1)
            return ~number
        self.detectors = max(self.detectors, self.shift + number + 1)
        return self.shift + number

    def extend(self, inner: "_Block") -> None:
        if inner.repeats * (len(inner.chances) + len(inner.targets)) + len(self.targets) > _MOST_ITEMS:
            _fail(inner.line, f"written out, the model has more than {_MOST_ITEMS:,} errors and targets.", TooLarge)
        for repeat in range(inner.repeats * bool(inner.chances)):
            first, shift = len(self.chances), self.shift + repeat * inner.shift
            self.targets += [(first + error, target + shift * (target >= 0)) for error, target in inner.targets]
            self.chances += inner.chances
        if inner.repeats and inner.detectors:
            self.detectors = max(self.detectors, self.shift + (inner.repeats - 1) * inner.shift + inner.detectors)
        self.observables = max(self.observables, inner.observables)
        self.shift += inner.repeats * inner.shift


def _fail(line: int, cause: str, error: type[CumulantError] = InvalidModel) -> NoReturn:
    raise error(f"line {line}: {cause}")


def read(data: bytes) -> Model:
    blocks, line = [_Block()], 1
    for line, text in enumerate(decode(data).split("\n"), 1):
        at = 0
        while at < len(text):
            if not (match := _INSTRUCTION.match(text, at)):
                _fail(line, f"expected an instruction such as `error(0.1) D0 L0`, but found {shown(text[at:])}.")
            at = match.end()
            if match[1]:
                _follow(blocks, line, match[1].lower(), match[2], match[3].split(), bool(match[4]))
            elif match[5]:
                if len(blocks) == 1:
                    _fail(line, "this } closes no `repeat`.")
                blocks[-2].extend(blocks.pop())
            if max(blocks[-1].detectors, blocks[-1].observables, len(blocks[-1].chances)) > _MOST_ITEMS:
                _fail(line, f"the model has more than {_MOST_ITEMS:,} detectors, observables or errors.", TooLarge)
    whole = blocks[-1]
    if len(blocks) > 1:
        _fail(whole.line, "this `repeat` has no closing }. Check that the file is complete.")
    if not (whole.chances or whole.detectors or whole.observables):
        _fail(line, "the file has no error or detector. Check its format.")
    errors, targets = np.array(whole.targets, np.int64).reshape(-1, 2).T
    rows = np.where(targets >= 0, targets, whole.detectors + ~targets)
    return typed_arrays.error_model(np.array(whole.chances), rows, errors, whole.detectors, whole.observables)


def _follow(blocks: list[_Block], line: int, name: str, arguments: str | None, words: list[str], opens: bool) -> None:
    block = blocks[-1]
    if name in ("repeat", "shift_detectors"):
        if len(words) != 1 or not re.fullmatch("[0-9]{1,18}", words[0]) or opens != (name == "repeat"):
            _fail(line, f"expected `{'repeat COUNT {' if name == 'repeat' else 'shift_detectors COUNT'}`.")
        if opens:
            blocks.append(_Block(line, int(words[0])))
        else:
            block.shift += int(words[0])
        return
    if name not in ("error", "detector", "logical_observable") or opens:
        _fail(line, f"{shown(name)} is no instruction of a detector error model. For a circuit, save that of it.")
    flipped: set[int] = set()
    for word in words:
        if _TARGET.fullmatch(word):
            flipped ^= {block.name(word)}
        elif word != "^":  # it suggests how to split the error, and changes nothing
            _fail(line, f"a target must be like D0 or L0, not {shown(word)}.")
    if name == "error":
        block.targets += [(len(block.chances), target) for target in flipped]
        block.chances.append(_chance(line, arguments or ""))


def _chance(line: int, text: str) -> float:
    try:
        if 0 <= (chance := float(text)) <= 1:
            return chance
    except ValueError:
        pass
    _fail(line, f"an error needs one probability from 0 to 1, not {shown(text)}.")
