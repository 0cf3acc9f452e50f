"""Each operation's path, request and examples. Its route, its jobs and its part of the OpenAPI document follow."""

from dataclasses import dataclass
from typing import Any, get_type_hints

from pydantic import ValidationError

import cumulant
from cumulant.errors import InvalidRequest
from cumulant.model.model import Model
from cumulant.operations.outputs.results import as_dict
from cumulant.solving.budget import Budget, Control
from cumulant_service.schemas import answers, requests
from cumulant_service.schemas.models import MODEL_EXAMPLES


@dataclass(frozen=True)
class Operation:
    name: str  # the operationId, and the library's function
    path: str
    summary: str
    request: type[requests.OperationRequest]
    examples: dict[str, dict[str, Any]]  # request bodies, by title
    bracket: str | None = None  # the field of the answer that progress narrows, where that is of use by itself

    @property
    def response(self) -> type[answers.Answer]:
        return answers.schema_of(get_type_hints(getattr(cumulant, self.name))["return"])

    def parse(self, body: Any) -> requests.OperationRequest:
        """Checks what needs no model. An inline `model` stays a dict, for `cumulant.from_dict(..., "model")`."""
        if not isinstance(body, dict):
            raise InvalidRequest("The body must be a JSON object.")
        try:
            request = self.request.model_validate(body)
        except ValidationError as error:
            raise InvalidRequest(self._explain(error)) from None
        if (request.model is None) == (request.model_id is None):
            raise InvalidRequest("model: give either model or model_id.")
        return request

    def run(self, model: Model, request: requests.OperationRequest, control: Control) -> Any:
        """The library's result."""
        given = {name: getattr(request, name) for name in request.model_fields_set - {"model", "model_id", "budget"}}
        if "family" in given:
            given["family"] = cumulant.from_dict(given["family"], "family")
        budget = Budget(request.budget.seconds, request.budget.memory_mb, request.budget.gap)
        return getattr(cumulant, self.name)(model, **given, budget=budget, control=control)

    def execute(self, model: Model, request: requests.OperationRequest, control: Control) -> dict[str, Any]:
        """The answer, ready for orjson with its NumPy option."""
        return as_dict(self.run(model, request, control))

    def _explain(self, error: ValidationError) -> str:
        faults = []
        for fault in error.errors(include_url=False, include_input=False)[:5]:
            path = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in fault["loc"])
            message = fault["msg"].replace("Input should", "must")
            if fault["type"] in ("model_type", "dict_type"):
                message = "must be an object"
            if fault["type"] == "extra_forbidden":
                known = self.request if len(fault["loc"]) == 1 else requests.Budget
                message = f"unknown field. The fields are {', '.join(known.model_fields)}"
            faults.append(f"{path[1:]}: {message[0].lower()}{message[1:]}.")
        return " ".join(faults)


_NETWORK, _MAGNET, _FAMILY = (MODEL_EXAMPLES[kind] for kind in ("factor_graph", "ising", "exponential_family"))
_WET = {"model": _NETWORK, "evidence": {"grass": "wet"}}

OPERATIONS = {
    operation.name: operation
    for operation in (
        Operation(
            "infer",
            "/v1/infer",
            "Bracket log Z and compute beliefs",
            requests.InferRequest,
            {
                **{kind: {"model": model} for kind, model in MODEL_EXAMPLES.items()},
                "with evidence": {**_WET, "outputs": ["beliefs", "log_evidence"]},
                "with a named method": {"model": _MAGNET, "method": {"name": "trw", "rho": "optimize"}},
            },
            bracket="log_z",
        ),
        Operation(
            "infer_batch",
            "/v1/infer/batch",
            "Answer many cases on one model",
            requests.BatchRequest,
            {
                "cases": {"model": _NETWORK, "cases": [{"id": "monday", "evidence": {"grass": "wet"}}, {"beta": 2}]},
                "a table": {"model": _NETWORK, "data": {"variables": ["grass"], "rows": [[0], [1], [-1]]}},
            },
        ),
        Operation(
            "plan",
            "/v1/plan",
            "Say what an exact run would cost",
            requests.PlanRequest,
            {"ising": {"model": _MAGNET}},
        ),
        Operation(
            "map",
            "/v1/map",
            "Find the most probable state",
            requests.MapRequest,
            {"with evidence": _WET},
            bracket="log_weight",
        ),
        Operation(
            "sample",
            "/v1/sample",
            "Draw joint states",
            requests.SampleRequest,
            {"with evidence": {**_WET, "count": 5, "seed": 1}},
        ),
        Operation(
            "conjugate",
            "/v1/conjugate",
            "Go from means to entropy and parameters",
            requests.ConjugateRequest,
            {"a frustrated triangle": {"model": _MAGNET, "means": [0, 0, 0, -0.5, -0.5, -0.5]}},
        ),
        Operation(
            "project",
            "/v1/project",
            "Find the nearest member of a tractable family",
            requests.ProjectRequest,
            {"onto a chain": {"model": _MAGNET, "family": {**_MAGNET, "edges": [[0, 1], [1, 2]], "couplings": [0, 0]}}},
        ),
        Operation(
            "fit",
            "/v1/fit",
            "Fit parameters to rows of data",
            requests.FitRequest,
            {"rows": {"model": _FAMILY, "data": [{"a": 0, "b": 0}, {"a": 1, "b": 1}, {"a": 0, "b": 1}]}},
        ),
    )
}
