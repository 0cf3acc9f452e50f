"""What every public operation does with its arguments before its own work, and with Z = 0 after it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import numpy as np

from cumulant.errors import InvalidRequest, ZeroProbability
from cumulant.model.evidence import by_variable, log_likelihoods
from cumulant.model.fields import is_sequence, shown
from cumulant.model.interventions import intervened
from cumulant.model.model import Model, check_model
from cumulant.numerics.kernels import clock
from cumulant.solving.budget import Budget, Control
from cumulant.solving.driver import Driver

Function = TypeVar("Function", bound=Callable[..., Any])

_LISTS = ("query", "outputs", "joints")
_BUDGET_FIELDS = [field.name for field in dataclasses.fields(Budget)]


def operation(function: Function) -> Function:
    @functools.wraps(function)
    def call(model: Any, **fields: Any) -> Any:
        began = clock()
        fields = _checked(model, fields)
        try:
            result = function(model, **fields)
        except ZeroProbability as error:
            if error.detail != ZeroProbability().detail:
                raise
            raise _explained(model, fields, clock() - began) from None
        result.diagnostics.warnings += _misreadings(model, fields)
        return result

    return cast(Function, call)


def _checked(model: Any, fields: dict[str, Any]) -> dict[str, Any]:
    check_model(model)
    check_model(fields.get("family", model), "family")
    if not isinstance(fields.get("control"), Control | None):
        raise InvalidRequest(f"control: must be a Control, not {shown(fields['control'])}.")
    for name in _LISTS:
        if hasattr(fields.get(name), "__array__"):
            fields[name] = np.asarray(fields[name]).tolist()
    for name in fields.keys() & {"evidence", "likelihoods"}:
        fields[name] = by_variable(fields[name], name)
    numbers = {name: value.item() for name, value in fields.items() if isinstance(value, np.number)}
    return fields | numbers | {"budget": _budget(fields.get("budget"))}


def _budget(given: Any) -> Budget:
    if given is None or isinstance(given, Budget):
        return given or Budget()
    if isinstance(given, Mapping) and given.keys() <= set(_BUDGET_FIELDS):
        return Budget(**given)
    raise InvalidRequest(f"budget: must be a Budget, or a mapping of {', '.join(_BUDGET_FIELDS)}, not {shown(given)}.")


def _explained(model: Model, fields: dict[str, Any], spent: float) -> ZeroProbability:
    from cumulant.operations.request import conflicts  # it loads the SAT solver

    control, budget = fields.get("control") or Control(), fields["budget"]
    seconds = min(max(budget.seconds - control.spent - spent, 1e-6), conflicts.SECONDS)
    driver = Driver(Budget(seconds, budget.memory_mb), Control(1, control.cancelled))
    evidence = log_likelihoods(model, fields.get("evidence"), fields.get("likelihoods"))
    model = intervened(model, fields.get("interventions"))
    return conflicts.explained(model, model.graph, evidence, driver)


def _misreadings(model: Model, fields: dict[str, Any]) -> list[str]:
    """Where a valid request is likely to mean something else."""
    warnings = []
    if fields.get("query") is not None and "entropy" in fields.get("outputs", ()):
        warnings.append("entropy is that of all the variables together. query chooses only whose beliefs are given.")
    for name, observed in fields.get("evidence", {}).items():
        is_one_hot = is_sequence(observed) and list(observed) in ([0, 1], [1, 0])
        if is_one_hot and model.names.counts[model.names.resolve(name, "evidence")] == 2:
            either = f'evidence.{name}: a list means "one of these states", so this one observes nothing.'
            return [*warnings, f"{either} For a factor on each state, use likelihoods."]
    return warnings
