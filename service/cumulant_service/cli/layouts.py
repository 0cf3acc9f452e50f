"""Answers as CSV, and in the UAI competition's layouts."""

from typing import Any

import numpy as np
import orjson

from cumulant.errors import BudgetTooSmall
from cumulant.formats import uai_writing
from cumulant.model.names import Names
from cumulant.numerics import ragged
from cumulant_service.http.batch_csv import cell, line

_FAULTS_TOLD = 10


def uai_pr(answer: dict[str, Any]) -> bytes:
    """The estimate or, where there is none, the one bound that the method gives."""
    for name in ("estimate", "lower", "upper"):
        if answer["log_z"][name] is not None:
            return uai_writing.pr_result(answer["log_z"][name])
    raise BudgetTooSmall("No finite value of log Z was found. Raise --seconds.")


def uai_mar(answer: dict[str, Any]) -> bytes:
    return uai_writing.mar_result(answer["belief_arrays"])


def uai_map(answer: dict[str, Any], names: Names, query: list[str] | None) -> bytes:
    if answer["assignment"] is None:
        raise BudgetTooSmall("No possible state was found. Raise --seconds.")
    variables = list(range(len(names.counts))) if query is None else names.resolve_all(query, "--query").tolist()
    states = [names.states_of(v).index(answer["assignment"][names.variable(v)]) for v in variables]
    return uai_writing.map_result(states, None if query is None else variables)


def samples_csv(answer: dict[str, Any], names: Names) -> str:
    variables, samples = range(len(names.counts)), answer["samples"]
    cells = np.array([cell(state) for variable in variables for state in names.states_of(variable)], object)
    rows = cells[ragged.starts(names.counts)[:-1] + np.array(samples, np.int64)].tolist()
    header = list(map(names.variable, variables))
    if answer.get("log_weights") is not None:
        header.append("log_weight")
        for row, weight in zip(rows, answer["log_weights"], strict=True):
            row.append("-inf" if weight is None else repr(weight))
    return line(header) + "".join(",".join(row) + "\n" for row in rows)


def with_faults(answer: dict[str, Any], faults: dict[int, str]) -> dict[str, Any]:
    """A batch's answer, in which the problem of each row that could not be read names its line."""
    answer = orjson.loads(orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY))
    for row, detail in faults.items():
        answer["results"][row]["problem"] = {"code": "invalid_request", "detail": detail}
    answer["diagnostics"]["warnings"] += fault_warnings(faults)
    return answer


def fault_warnings(faults: dict[int, str]) -> list[str]:
    more = [f"{len(faults) - _FAULTS_TOLD:,} more rows cannot be read."] if len(faults) > _FAULTS_TOLD else []
    return [faults[row] for row in sorted(faults)[:_FAULTS_TOLD]] + more
