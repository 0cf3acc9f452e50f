import json
import os
from pathlib import Path

import pytest
import schemathesis
from hypothesis import given, settings, strategies
from schemathesis.specs.openapi import checks

from cumulant_service.operations import OPERATIONS
from cumulant_service.server.app import describe_app

DOCUMENT = describe_app().openapi()
API = schemathesis.openapi.from_dict(DOCUMENT)
CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


def test_the_committed_document_is_current():
    committed = json.loads((Path(__file__).parents[2] / "openapi" / "openapi.json").read_text())
    assert committed == DOCUMENT, "Run scripts/write_openapi.py."


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_each_operation_declares_its_answer_and_its_job(operation):
    route = DOCUMENT["paths"][operation.path]["post"]
    assert route["operationId"] == operation.name
    assert {"200", "202"} <= route["responses"].keys()


# Schemathesis's own parametrisation gives every route one id, and xdist then runs only one of them.
@pytest.mark.parametrize(("path", "method"), [(path, method) for path in API for method in DOCUMENT["paths"][path]])
@settings(max_examples=int(os.environ.get("API_EXAMPLES", 10)))
@given(strategies.data())
def test_generated_requests_get_no_500_and_no_answer_outside_the_schema(server, path, method, data):
    route = API[path][method]
    case = data.draw(
        strategies.one_of([route.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode])
    )
    case.call_and_validate(base_url=server.url, checks=CHECKS)
