import re

import pytest

from benchmarks.serving import serving
from cumulant_service.client import Client
from cumulant_service.http.problems import Problem
from cumulant_service.http.security import Guard
from cumulant_service.process.settings import CannotStart, Settings
from tests.library.test_caches import lattice
from tests.service.helpers import AS_JOB, chain, ended, problem_of, store

KEYS = {"ann": "first-secret", "ann again": "second-secret", "bare": "third-secret"}


@pytest.fixture(scope="module")
def server():
    keys = "ann:first-secret, ann:second-secret,third-secret"
    with serving(api_keys=keys, root_path="tools/cumulant/", allowed_hosts="lab.example", precompile=False) as running:
        yield running


def test_a_starved_question_does_not_spoil_another_owners(server):
    model = lattice(17)
    fields = {"evidence": {str(v): "1" for v in range(17 * 17) if v % 17 % 3 == 2}, "outputs": ["log_evidence"]}
    with Client(server.url, KEYS["ann"]) as ann, Client(server.url, KEYS["bare"]) as bob:
        starved = ann.infer(model, budget={"memory_mb": 0.3, "seconds": 30, "gap": 1000}, **fields)
        assert not starved.log_evidence.exact and starved.diagnostics.stop != "exact"
        assert all(owner.infer(model, budget={"seconds": 30}, **fields).log_evidence.exact for owner in (bob, ann))


def test_only_the_probes_and_pages_need_no_key(client):
    for path in ("/healthz", "/readyz", "/", "/docs", "/openapi.json"):
        assert client.get(path).status_code == 200
    for path in ("/v1/models", "/v1/jobs", "/metrics", "/tools/cumulant/v1/models"):
        for authorization in ("", "Bearer", "Bearer first-secre", "Basic first-secret", "Bearer ann:first-secret"):
            response = client.get(path, headers={"Authorization": authorization})
            problem_of(response, 401, "unauthorized")
            assert response.headers["www-authenticate"] == "Bearer"


def test_each_owner_has_their_own_things_and_no_key_is_written_down(server):
    with (
        server.client(KEYS["ann"]) as ann,
        server.client(KEYS["ann again"]) as same,
        server.client(KEYS["bare"]) as bob,
    ):
        model_id, headers = store(ann, chain()), AS_JOB | {"Idempotency-Key": "k"}
        body = {"model_id": model_id}
        job_id = ann.post("/v1/infer", json=body, headers=headers).json()["id"]
        assert ended(same, job_id)["status"] == "succeeded"
        assert same.post("/v1/infer", json=body).status_code == 200

        model, job = f"/v1/models/{model_id}", f"/v1/jobs/{job_id}"
        attempts = [bob.get(path) for path in (model, f"{model}/export", job, f"{job}/events")]
        attempts += [bob.delete(model), bob.delete(job), bob.post(f"{job}/cancel")]
        attempts += [bob.post("/v1/infer", json=body), bob.post("/v1/infer", json=body, headers=headers)]
        for response in attempts:
            problem_of(response, 404, "not_found")
        assert bob.get("/v1/models").json()["items"] == bob.get("/v1/jobs").json()["items"] == []

        assert bob.post("/v1/models", json=chain()).status_code == 201
        assert bob.post("/v1/infer", json=body, headers=headers).json()["id"] != job_id
        bob.delete(model)
        assert ann.get(model).status_code == 200
        written = [ann.get("/metrics").content, server.output().encode()]
    written += [path.read_bytes() for path in server.data_dir.glob("cumulant.sqlite*")]
    assert not any(b"-secret" in text for text in written)


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"Host": "localhost:1234"}, True),
        ({"Host": "[::1]:1234", "Origin": "http://[::1]:1234"}, True),
        ({"Host": "Lab.Example"}, True),
        ({"Origin": "https://lab.example"}, True),
        ({"Host": "other.example"}, False),
        ({"Host": "localhost.other.example"}, False),
        ({"Host": "["}, False),
        ({"Origin": "https://other.example"}, False),
        ({"Origin": "http://127.0.0.1:1"}, False),
        ({"Origin": "null"}, False),
    ],
)
def test_host_and_origin_are_checked_except_by_the_probes(server, headers, allowed):
    with server.client(KEYS["ann"]) as client:
        assert client.get("/v1/models", headers=headers).status_code == (200 if allowed else 403)
        assert client.get("/readyz", headers=headers).status_code == 200


@pytest.mark.parametrize("kept", ["", "/tools/cumulant"])
def test_it_works_under_a_prefix_that_the_proxy_strips_or_keeps(server, kept):
    with server.client(KEYS["ann"]) as client:
        location = client.post(f"{kept}/v1/infer", json={"model": chain()}, headers=AS_JOB).headers["location"]
        assert location.startswith("/tools/cumulant/v1/jobs/")
        assert client.get(f"{kept}/openapi.json").json()["servers"] == [{"url": "/tools/cumulant"}]
        links = re.findall(r"""(?:href=|src=|url: )["']([^"']+)""", client.get(f"{kept}/docs").text)
        assert len(links) >= 4
        for link in [*links, location, "/tools/cumulant/page/vue.js"]:
            assert link.startswith("/tools/cumulant/")
            assert client.get(kept + link.removeprefix("/tools/cumulant")).status_code == 200
        assert "script-src 'self'" in client.get(f"{kept}/").headers["content-security-policy"]


def test_beyond_loopback_a_key_is_made_kept_and_printed(tmp_path, capsys):
    settings = Settings(host="0.0.0.0", data_dir=tmp_path)
    Guard(settings, holds_data=True)
    key = (tmp_path / "api-key").read_text().strip()
    assert len(key) >= 32
    assert key in capsys.readouterr().out
    assert (tmp_path / "api-key").stat().st_mode & 0o777 == 0o600
    restarted = Guard(settings, holds_data=True)
    assert restarted.owner(f"Bearer {key}") == Guard(Settings(), holds_data=True).owner("") == "default"
    with pytest.raises(Problem):
        restarted.owner("")


@pytest.mark.parametrize(
    "settings",
    [
        {"host": "0.0.0.0", "database_url": "postgresql://localhost/x"},
        {"api_keys": "ann:"},
        {"api_keys": ","},
        {"api_keys": "ann:same,bob:same"},
    ],
)
def test_unsafe_keys_stop_the_start(tmp_path, settings):
    with pytest.raises(CannotStart, match="CUMULANT_API_KEYS"):
        Guard(Settings(data_dir=tmp_path, **settings), holds_data=True)
