"""Names that a network's format cannot spell. The file has a stand-in for each, and a comment with the true one:

    renamed: CO2Report=CO2Report _7_5=%3C7.5 _7_5_=%3E%3D7.5

That is the variable and then its states, percent-encoded. Other programs read the stand-ins.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote, unquote

from cumulant.model.model import Model
from cumulant.model.names import Names

_COMMENT = re.compile(rb"renamed:((?: \S+=\S+)+)")


def stand_ins(names: Sequence[str], allowed: re.Pattern[str], prefix: str) -> list[str]:
    """Distinct names, of which those that are allowed are unchanged."""
    result, taken = list(names), set(names)
    for position, name in enumerate(names):
        if not allowed.fullmatch(name):
            new = re.sub(r"\W+", "_", name, flags=re.ASCII)
            new = new if allowed.fullmatch(new) else prefix + new
            while new in taken:
                new += f"_{position}"
            taken.add(new)
            result[position] = new
    return result


def comment(written: Sequence[str], true: Sequence[str]) -> str:
    """Each list has a variable and then its states. XML allows no `--` in a comment."""
    pairs = (f" {quote(new, '')}={quote(old, '')}" for new, old in zip(written, true, strict=True))
    return "renamed:" + "".join(pairs).replace("-", "%2D")


def restored(model: Model, data: bytes) -> Model:
    """With the names that the file's comments give, unless it has been edited so that they no longer fit."""
    if b"renamed: " not in data:
        return model
    names = model.names
    variables, states = list(names.variables or ()), list(names.states or ())
    for found in _COMMENT.findall(data):
        (written, true), *pairs = (map(unquote, word.split("=", 1)) for word in found.decode("latin-1").split())
        if (variable := names.find_variable(written)) is not None:
            known: dict[str, str] = dict(map(tuple, pairs))  # type: ignore[arg-type]
            own = [known.get(state, state) for state in names.states_of(variable)]
            variables[variable] = true
            states[variable] = own if len({*own} - {""}) == len(own) else states[variable]
    if len({*variables} - {""}) < len(variables):
        return model
    return replace(model, names=Names(names.counts, variables, states))
