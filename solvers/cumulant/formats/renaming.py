"""Names that a network's format cannot spell. The file has a stand-in for each, and a comment with the true one:

    renamed: CO2Report=CO2Report _7_5=%3C7.5 _7_5_=%3E%3D7.5

That is the variable and then its states, percent-encoded. Other programs read the stand-ins.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from urllib.parse import quote, unquote

from cumulant.model.model import Model
from cumulant.model.names import Names

_COMMENT = re.compile(rb"renamed:((?: \S+=\S+)+)")


def stand_ins(
    names: Sequence[str], allowed: re.Pattern[str], prefix: str, alike: Callable[[str], str] = str
) -> list[str]:
    """Names that `alike` keeps distinct. One that is allowed, and like no earlier one, is unchanged."""
    result = list(names)
    taken = {alike(name): name for name in reversed(names) if allowed.fullmatch(name)}
    for position, name in enumerate(names):
        if taken.get(alike(name)) != name:
            plain = re.sub(r"\W+", "_", name, flags=re.ASCII)
            new = next(filter(allowed.fullmatch, (plain, prefix + plain, plain.upper())), prefix + plain.upper())
            while alike(new) in taken:
                new += f"_{position}"
            result[position] = taken[alike(new)] = new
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
