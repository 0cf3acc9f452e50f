"""Answers as text for people."""

import contextlib
import decimal
import json
import sys
from collections.abc import Iterable, Sequence
from itertools import chain, product
from typing import TYPE_CHECKING, Any

from cumulant.errors import TooLarge
from cumulant.model.showing import as_text, printable

if TYPE_CHECKING:
    from cumulant.model.model import Model

Axes = dict[str, Sequence[str]]  # the variables of a joint belief, with their states

MAX_ROWS = 2000  # of a table, and characters of a value: past these, a terminal is no place to read them
_MAX_CHARACTERS = 2000
_DIGITS = 10
_BAR = 20  # characters, for a belief of 1
_LABELS = {
    "log_z": "log Z",
    "log_evidence": "log P(evidence)",
    "kl": "KL(q || p)",
    "fenchel_young_gap": "Fenchel-Young gap",
    "fenchel_young_bounds": "Fenchel-Young bounds",
    "entropy": "entropy of all variables",
    "log_z_interval": "log Z interval",
    "memory_mb": "memory (MB)",
}
_STOPS = {
    "exact": "Exact, in",
    "converged": "Converged in",
    "gap": "Reached the gap in",
    "time": "Stopped by --seconds after",
    "iterations": "Stopped at the limit of iterations after",
    "cancelled": "Interrupted after",
    "failed": "No case was answered, in",
}


def write(text: str | bytes) -> None:
    sys.stdout.buffer.write(text.encode() if isinstance(text, str) else text)
    sys.stdout.flush()


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print("warning:", printable(warning), file=sys.stderr)


def table(rows: Iterable[Sequence[str]]) -> str:
    return as_text(rows, MAX_ROWS, "... and more: --json has everything.")


def conditional_tables(model: "Model", variables: Sequence[str] | None = None) -> str:
    """Those of a network, as far as they fit. A factor with too many parents for a table is left out."""
    sections: list[str] = []
    lines = 0
    for variable in variables or map(model.names.variable, range(model.graph.variable_count)):
        if lines > MAX_ROWS:
            return "\n".join([*sections, "... and more: `cumulant show -q VAR` prints any of them.\n"])
        with contextlib.suppress(TooLarge):
            sections.append(table(model.table(variable).rows()))
            lines += sections[-1].count("\n")
    return "\n".join(sections)


def report(
    answer: dict[str, Any], with_ending: bool = True, joint_axes: Sequence[Axes] = (), model: "Model | None" = None
) -> str:
    """Any operation's answer: its single values, then its tables, then how it ended.

    `model` labels a `sensitivity`. If the answer has a network of its own, it is that.
    """
    rest = dict(answer)
    diagnostics = rest.pop("diagnostics")
    beliefs, bounds, assignment = (rest.pop(name, None) for name in ("beliefs", "belief_bounds", "assignment"))
    joints = rest.pop("joints") if joint_axes else ()
    trace, alternatives = rest.pop("trace", None), rest.pop("alternatives", None)
    information, sensitivity = rest.pop("information", None), rest.pop("sensitivity", None)
    has_network = (rest.pop("model", None) or {}).get("kind") == "bayesian_network"
    if has_network:
        del rest["theta"]
    errors = diagnostics.get("errors", {})  # a result stored by the first release has none
    labels = (_LABELS.get(name, name.replace("_", " ")) for name in rest)
    values = (_value(value) + (_error(errors[name]) if name in errors else "") for name, value in rest.items())
    sections = [table(zip(labels, values, strict=True))]
    if beliefs or bounds:
        sections.append(table(_belief_rows(beliefs, bounds, _heading("beliefs", errors))))
    for axes, joint in zip(joint_axes, joints, strict=True):
        sections.append(table(_joint_rows(axes, joint, _heading("joints", errors))))
    if information:
        heading = "information (nats)" + (_error(errors["information"]) if "information" in errors else "")
        ranked = sorted(information.items(), key=lambda item: -item[1])
        sections.append(table([("variable", heading), *((name, f"{value:.6f}") for name, value in ranked)]))
    if sensitivity and model:
        sections.append(table(_sensitivity_rows(model, sensitivity, errors)))
    if has_network and model:
        sections.append(conditional_tables(model))
    if trace:
        points = ((f"{point['seconds']:.3f}", _bracket(point | {"exact": False})) for point in trace)
        sections.append(table([("seconds", "log Z"), *points]))
    if assignment:
        sections.append(table([("variable", "state"), *assignment.items()]))
    if alternatives:
        sections.append(table(_alternative_rows(alternatives)))
    return "\n".join([*sections, ending(diagnostics) + "\n"] if with_ending else sections)


def ending(diagnostics: dict[str, Any]) -> str:
    runs = [] if diagnostics["stop"] == "exact" else diagnostics["runs"]
    methods = ", ".join(dict.fromkeys(run["method"] for run in runs))
    return f"{_STOPS[diagnostics['stop']]} {diagnostics['seconds']:.2f} s." + f" Methods: {methods}." * bool(methods)


def _value(value: Any) -> str:
    if isinstance(value, dict) and "exact" in value and "lower" in value:
        return _bracket(value)
    if isinstance(value, dict) and "confidence" in value:
        return f"{_interval(value['lower'], value['upper'], _DIGITS)} with probability {value['confidence']}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or isinstance(value, str):
        return value or "none"
    text = json.dumps(json.loads(json.dumps(value), parse_float=lambda word: float(f"{float(word):.6g}")))
    return text if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS] + " ... (--json has everything)"


def _bracket(bracket: dict[str, Any]) -> str:
    lower, upper, estimate = bracket["lower"], bracket["upper"], bracket["estimate"]
    if bracket["exact"] and estimate is not None:
        return f"{round(estimate, 12) + 0.0:.{_DIGITS}g} (exact)"
    text = f"in {_interval(lower, upper, _DIGITS)} (proved)"
    if lower is not None and upper is not None:
        text += f", gap {upper - lower:.3g}"
    return text if estimate is None else f"{text}, estimate {estimate:.{_DIGITS}g}{_error(bracket.get('error'))}"


def _error(error: float | None) -> str:
    if error is None:
        return " (error unknown)"
    return f" ± {decimal.Context(2, decimal.ROUND_CEILING).create_decimal(str(error)):g}"


def _heading(output: str, errors: dict[str, float | None]) -> str:
    return "estimate" + _error(errors[output]) if output in errors else "belief"


def _interval(lower: float | None, upper: float | None, digits: int) -> str:
    """Rounded outwards, so that what is printed is proved too."""
    low = "-inf" if lower is None else f"{decimal.Context(digits, decimal.ROUND_FLOOR).create_decimal(lower):g}"
    high = "inf" if upper is None else f"{decimal.Context(digits, decimal.ROUND_CEILING).create_decimal(upper):g}"
    return f"[{low}, {high}]"


def _belief_rows(beliefs: Any, bounds: Any, heading: str) -> Iterable[list[str]]:
    yield ["variable", "state", *[heading, ""] * bool(beliefs), *["proved"] * bool(bounds)]
    for variable, states in (beliefs or bounds).items():
        for index, state in enumerate(states):
            row = ["" if index else variable, state]
            if beliefs:
                row += _belief(beliefs[variable][state])
            if bounds:
                lower, upper = bounds[variable][state]
                row.append(_interval(lower, upper, 6))
            yield row


def _alternative_rows(alternatives: list[dict[str, Any]]) -> Iterable[list[str]]:
    yield ["rank", "log weight", "probability", "differs from the best in"]
    best = alternatives[0]["assignment"]
    for rank, each in enumerate(alternatives, 1):
        changes = ", ".join(f"{name}={state}" for name, state in each["assignment"].items() if state != best[name])
        chance = "unknown" if each["probability"] is None else _belief(each["probability"])[0]
        yield [str(rank), f"{each['log_weight']:.{_DIGITS}g}", chance, _value(changes) if changes else ""]


def _joint_rows(axes: Axes, joint: Any, heading: str) -> Iterable[list[str]]:
    yield [*axes, heading, ""]
    if joint is None:
        return
    for _ in range(len(axes) - 1):
        joint = chain.from_iterable(joint)
    for states, belief in zip(product(*axes.values()), joint, strict=True):
        yield [*states, *_belief(belief)]


def _sensitivity_rows(model: "Model", sensitivity: dict[str, Any], errors: dict[str, Any]) -> Iterable[list[str]]:
    """The entries that matter most come first."""
    import numpy as np

    from cumulant.model import slots

    slopes = np.array([np.concatenate([[], *map(np.ravel, tables)]) for tables in sensitivity.values()])
    error = _error(errors["sensitivity"]) if "sensitivity" in errors else ""
    yield ["entry", *(f"dP({state}){error}" for state in sensitivity)]
    for entry in np.argsort(-np.abs(slopes).max(axis=0), kind="stable").tolist():
        yield [slots.described(model, len(model.graph.unary) + entry), *(f"{slope:+.6f}" for slope in slopes[:, entry])]


def _belief(belief: float) -> list[str]:
    return [f"{belief:.1e}" if 0 < belief < 1e-5 else f"{belief:.6f}", "█" * round(belief * _BAR)]
