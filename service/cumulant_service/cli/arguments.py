"""The text of options, as the fields of a request."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cumulant.errors import InvalidRequest

if TYPE_CHECKING:
    from cumulant.model.names import Names

_NAMED_FACTOR = re.compile(r"(.+?):([^:,]+)(?:,|$)")
_LATER_ASSIGNMENT = re.compile(r"[,; ]([^,; =]+) *=")


def variables(names: "Names", texts: list[str] | None) -> list[str] | None:
    """An option that is repeated, or lists its names with commas."""
    if not texts:
        return None
    return [name for text in texts for name in ([text] if names.find_variable(text) is not None else words([text]))]


def words(texts: list[str]) -> list[str]:
    return [word.strip() for text in texts for word in text.split(",")]


def numbers(text: str, option: str) -> list[float]:
    try:
        return [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise InvalidRequest(f"{option}: expected numbers separated by commas, not {text!r}.") from None


def evidence(
    names: "Names", texts: list[str] | None, from_file: dict[str, str], option: str = "--evidence"
) -> dict[str, Any] | None:
    given: dict[str, Any] = dict(from_file)
    several, field = " For one of several states, write a=x,y.", "interventions" if option == "--do" else "evidence"
    for text in texts or ():
        variable, state = _assignment(names, text, option, "STATE")
        if variable in given:
            raise InvalidRequest(f"{option}: {variable!r} is given twice." + several * (option == "--evidence"))
        states = names.states_of(names.resolve(variable, f"{field}.{variable}"))
        is_one = "," not in state or state in states
        given[variable] = state if is_one else words([state])
        if state not in states and not set(words([state])) <= set(states):
            _refuse_second_variable(names, text, option.replace("--evidence", "-e"))
    return given or None


def likelihoods(names: "Names", texts: list[str] | None) -> dict[str, Any] | None:
    pairs = [_assignment(names, text, "--likelihood", "0.2,0.8") for text in texts or ()]
    if len(dict(pairs)) < len(pairs):
        raise InvalidRequest("--likelihood: a variable is given twice.")
    for text in texts or ():
        _refuse_second_variable(names, text, "--likelihood")
    return {variable: _factors(values) for variable, values in pairs} or None


def _factors(text: str) -> list[float] | dict[str, float]:
    """`0.2,0.8`, or `no:0.2,yes:0.8`."""
    if ":" not in text:
        return numbers(text, "--likelihood")
    pairs = _NAMED_FACTOR.findall(text)
    try:
        if not _NAMED_FACTOR.sub("", text) and len(dict(pairs)) == len(pairs):
            return {state.strip(): float(factor) for state, factor in pairs}
    except ValueError:
        pass
    raise InvalidRequest(f"--likelihood: expected each state once, as in no:0.2,yes:0.8, not {text!r}.")


def _refuse_second_variable(names: "Names", text: str, option: str) -> None:
    for later in _LATER_ASSIGNMENT.finditer(text, text.index("=")):
        if names.find_variable(later[1].strip()) is not None:
            first, rest = text[: later.start()], text[later.start() + 1 :].strip()
            raise InvalidRequest(
                f"{option}: repeat the option for each variable, as in {option} {first} {option} {rest}"
            )


def method(name: str | None, options: list[str] | None) -> dict[str, Any] | None:
    if not name and not options:
        return None
    chosen: dict[str, Any] = {"name": name or "auto"}
    for text in options or ():
        option, equals, value = text.partition("=")
        if not equals:
            raise InvalidRequest(f"--option: expected NAME=VALUE, not {text!r}.")
        try:
            chosen[option.replace("-", "_")] = json.loads(value)
        except ValueError:
            chosen[option.replace("-", "_")] = value
    return chosen


def _assignment(names: "Names", text: str, option: str, example: str) -> tuple[str, str]:
    """Names may hold `=` themselves, so the split is at the first one that follows a variable."""
    splits = [(text[:at].strip(), text[at + 1 :].strip()) for at, character in enumerate(text) if character == "="]
    if not splits:
        raise InvalidRequest(f"{option}: expected VARIABLE={example}, not {text!r}.")
    return next((split for split in splits if names.find_variable(split[0]) is not None), splits[0])


def evidence_file(names: "Names", path: Path, warn: Callable[[str], None]) -> dict[str, str]:
    from cumulant.formats.uai import named_evidence, read_evidence

    try:
        return named_evidence(read_evidence(path.read_bytes(), warn), names)
    except InvalidRequest as error:
        raise InvalidRequest(f"{path}: {error.detail}") from None
