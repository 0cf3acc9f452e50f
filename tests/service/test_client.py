import dataclasses
import math
from collections.abc import Mapping, Sequence

import httpx
import numpy as np
import pytest

import cumulant
from cumulant import formats
from cumulant_service.client import Client, NotFound, Overloaded, ServiceError, Unauthorized, Unavailable
from tests.library.test_formats import MODELS
from tests.library.test_saved_files import FILES

GARDEN, TRIANGLE, CHAIN, GLASS = (
    cumulant.load(MODELS / name) for name in ("garden.bif", "triangle.json", "chain.json", "spin_glass.json")
)
WET = {"grass": "wet"}


@pytest.fixture
def remote(server):
    with Client(server.url, trust_env=False) as connected:
        yield connected


def assert_same(there, here):
    """Of the same types and values, but for the times."""
    if isinstance(here, cumulant.Model):
        assert_same(formats.document.to_dict(there), formats.document.to_dict(here))
    elif dataclasses.is_dataclass(here):
        assert type(there) is type(here)
        assert_same(
            *({k: v for k, v in vars(each).items() if k not in ("seconds", "job_seconds")} for each in (there, here))
        )
    elif isinstance(here, np.ndarray):
        assert there.shape == here.shape and there.dtype.kind == here.dtype.kind
        np.testing.assert_allclose(there, here, atol=1e-9)
    elif isinstance(here, Mapping):
        assert there.keys() == here.keys()
        assert_same([there[key] for key in here], list(here.values()))
    elif isinstance(here, Sequence) and not isinstance(here, str):
        for pair in zip(there, here, strict=True):
            assert_same(*pair)
    else:
        assert there == pytest.approx(here, abs=1e-9)


@pytest.mark.parametrize(
    ("operation", "model", "fields"),
    [
        ("infer", GARDEN, {"evidence": WET, "outputs": ["beliefs", "belief_bounds", "log_evidence"]}),
        ("infer", GARDEN, {"outputs": ("belief_arrays", "factor_beliefs"), "joints": [("rain", "sprinkler")]}),
        ("infer", TRIANGLE, {"outputs": ["means", "covariance"], "likelihoods": {"0": np.ones(4)[::2]}}),
        ("infer", TRIANGLE, {"method": "trw", "outputs": ["trace"], "budget": cumulant.Budget(seconds=60)}),
        ("infer_batch", GARDEN, {"cases": [{"id": "a", "evidence": WET}, {"evidence": {"grass": "blue"}}]}),
        ("infer_batch", GARDEN, {"data": {"variables": ["rain"], "rows": np.array([[0], [-1]])}}),
        ("infer", GARDEN, {"target": "rain", "outputs": ["information", "sensitivity"], "interventions": {"grass": 0}}),
        ("infer", GARDEN, {"target": "rain", "outputs": ["belief_arrays", "sensitivity"], "evidence": WET}),
        ("infer_batch", GARDEN, {"cases": [{"interventions": WET}], "target": "rain", "outputs": ["information"]}),
        ("fit", GARDEN, {"data": [WET, {"rain": "no", "grass": None}, {"season": 1}], "pseudo_count": 1}),
        ("plan", GARDEN, {}),
        ("map", GARDEN, {"evidence": WET}),
        ("map", GARDEN, {"evidence": WET, "count": 3, "query": ["rain", "season"]}),
        ("sample", GARDEN, {"count": np.int64(5), "seed": 3}),
        ("conjugate", TRIANGLE, {"means": np.zeros(6)}),
        ("conjugate", TRIANGLE, {"means": [0, 0, 0, -1, -1, -1]}),
        ("project", TRIANGLE, {"family": CHAIN}),
        ("fit", CHAIN, {"data": [{"0": "1", "1": "1", "2": "-1"}], "l2": 0.5}),
    ],
)  # fmt: skip
def test_the_client_gives_what_the_library_gives(remote, operation, model, fields):
    here = getattr(cumulant, operation)(model, **fields)
    assert_same(getattr(remote, operation)(model, **fields), here)
    assert_same(remote.submit(operation, model, **fields).result(), here)


def test_stored_models(remote):
    stored = remote.upload(MODELS / "garden.bif")
    assert remote.upload(GARDEN) == stored and stored in list(remote.models())
    assert remote.summary(stored)["variables"][1] == {"name": "rain", "states": ["no", "yes"]}
    assert remote.export(stored) == formats.export(GARDEN, "json")
    assert remote.infer(stored.id).beliefs["season"]["summer"] == pytest.approx(0.45)
    remote.delete(stored)
    with pytest.raises(NotFound):
        remote.infer(stored)


def test_what_was_noticed_in_a_file_reaches_its_answer(remote):
    assert "pgmpy's order" in remote.infer(FILES / "pgmpy_order.uai").diagnostics.warnings[0]


def test_a_large_model_travels_as_npz(server):
    sent, fields = [], np.linspace(-1, 1, 20_000)
    with Client(server.url, trust_env=False, event_hooks={"request": [sent.append]}) as client:
        result = client.infer(cumulant.ising(scale="log", domain="spin", fields=fields), outputs=["belief_arrays"])
    assert sent[0].url.params["format"] == "npz" and len(sent[1].content) < 200
    np.testing.assert_allclose(result.belief_arrays @ [-1, 1], np.tanh(fields), atol=1e-12)


def test_errors_are_the_librarys(remote):
    with pytest.raises(cumulant.ZeroProbability):
        remote.infer(GARDEN, evidence={"rain": "no", "sprinkler": "off", **WET}, progress=True)
    with pytest.raises(cumulant.InvalidRequest, match=r"^evidence\.grass: there is no state"):
        remote.infer(GARDEN, evidence={"grass": "blue"})
    with pytest.raises(cumulant.InvalidRequest, match="NaN"):
        remote.infer(GARDEN, evidence={"grass": math.nan})


def test_a_job_is_followed_and_cancelled(remote):
    fields = {"outputs": [], "budget": {"seconds": 600}, "idempotency_key": "glass"}
    job, seen = remote.submit("infer", GLASS, **fields), [math.inf]
    assert remote.submit("infer", GLASS, **fields).id == job.id
    control = cumulant.Control(cancelled=lambda: seen[-1] < math.inf, on_progress=lambda p: seen.append(p.log_z.width))
    result = job.result(control=control)
    assert job.status == result.diagnostics.stop == "cancelled" and result.log_z.width <= seen[-1]
    assert next(each for each in remote.jobs("cancelled") if each.id == job.id).result().log_z == result.log_z
    job.delete()
    with pytest.raises(NotFound):
        remote.job(job.id)


def problem(status, code, **headers):
    headers = {"Content-Type": "application/problem+json"} | {k.replace("_", "-"): v for k, v in headers.items()}
    return httpx.Response(status, json={"code": code, "detail": "No."}, headers=headers)


@pytest.fixture
def scripted(monkeypatch):
    """A client whose server gives these replies in turn, with the requests that it got and the client's pauses."""

    def make(*replies):
        requests, pauses = [], []
        monkeypatch.setattr("time.sleep", pauses.append)

        def reply(request):
            requests.append(request)
            if isinstance(next_reply := replies[min(len(requests), len(replies)) - 1], Exception):
                raise next_reply
            return next_reply

        return Client("http://127.0.0.1", "secret", transport=httpx.MockTransport(reply)), requests, pauses

    return make


def test_a_lost_submission_is_repeated_with_its_key(scripted):
    accepted = httpx.Response(202, json={"id": "j"})
    client, requests, pauses = scripted(httpx.ReadError("lost"), problem(429, "overloaded", retry_after="3"), accepted)
    assert client.submit("plan", "id").id == "j"
    assert len(requests) == 3 and len({request.headers["Idempotency-Key"] for request in requests}) == 1
    assert 3 <= pauses[1] < 4 and requests[0].headers["Authorization"] == "Bearer secret"


@pytest.mark.parametrize(
    ("reply", "call", "error", "tries"),
    [
        (problem(429, "overloaded", retry_after="1"), "delete", Overloaded, 5),
        (problem(429, "overloaded", retry_after="3600"), "plan", Overloaded, 1),
        (httpx.ConnectError("refused"), "delete", Unavailable, 5),
        (httpx.ReadError("lost"), "delete", Unavailable, 1),
        (httpx.Response(502, text="<html>"), "plan", Unavailable, 5),
        (httpx.Response(200, text="<html>"), "plan", ServiceError, 1),
        (problem(401, "unauthorized"), "plan", Unauthorized, 1),
        (problem(500, "internal_error"), "plan", ServiceError, 1),
        (problem(503, "solver_crashed", retry_after="1"), "plan", ServiceError, 1),
    ],
)
def test_only_what_is_safe_is_retried(scripted, reply, call, error, tries):
    client, requests, _ = scripted(reply)
    with pytest.raises(error):
        getattr(client, call)("id")
    assert len(requests) == tries
