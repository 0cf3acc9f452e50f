"""Options that several commands share, declared once as the fields of a dataclass."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees the fields of each parameter that is a dataclass, and `command` gets an instance."""
    own = inspect.signature(command).parameters
    groups = [p for p in own.values() if dataclasses.is_dataclass(p.annotation)]
    fields = {group.name: inspect.signature(group.annotation).parameters for group in groups}

    def run(**options: Any) -> None:
        for name, members in fields.items():
            options[name] = own[name].annotation(**{member: options.pop(member) for member in members})
        command(**options)

    flat = [member for name, p in own.items() for member in fields.get(name, {name: p}).values()]
    common = next(iter(fields.values()), ())
    flat.sort(key=lambda p: p.name in common and p.default is not p.empty)  # --help lists a command's own first
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {p.name: p.annotation for p in flat}
    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    return run
