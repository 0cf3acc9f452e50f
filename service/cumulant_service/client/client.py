"""The client's public methods."""

import dataclasses
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import httpx

from cumulant import formats
from cumulant.errors import InvalidRequest
from cumulant.formats import npz
from cumulant.model.builders import from_dict
from cumulant.model.model import Model
from cumulant.solving.budget import Control
from cumulant_service.client import results
from cumulant_service.client.connection import Connection, json_of
from cumulant_service.client.encoding import encoded
from cumulant_service.client.jobs import Job

if TYPE_CHECKING:
    from cumulant.operations.batch import BatchResult
    from cumulant.operations.conjugate import ConjugateResult
    from cumulant.operations.fit import FitResult
    from cumulant.operations.infer import InferResult
    from cumulant.operations.map import MapResult
    from cumulant.operations.plan import PlanResult
    from cumulant.operations.project import ProjectResult
    from cumulant.operations.sample import SampleResult

_NPZ = "application/x-npz"
_ARRAY_OUTPUTS = ("belief_arrays", "factor_beliefs", "means", "covariance")
_MAX_INLINE_NUMBERS = 20_000  # a larger model is worth an upload, which costs a request and stays stored


@dataclasses.dataclass(frozen=True)
class StoredModel:
    id: str
    kind: str
    scale: str
    variable_count: int
    factor_count: int
    warnings: list[str]


# A string is the id of a stored model, a mapping is a model's JSON form, and a path is a file to upload.
ModelLike = Model | StoredModel | str | Mapping[str, Any] | os.PathLike[str]


class Client:
    """Each operation takes the arguments of the library's function, and `progress=True` for a progress bar.

    `url` and `key` default to CUMULANT_URL and CUMULANT_API_KEY. Other options go to `httpx.Client`.
    """

    def __init__(self, url: str | None = None, key: str | None = None, *, retries: int = 4, **options: Any) -> None:
        url = url or os.environ.get("CUMULANT_URL") or "http://127.0.0.1:8000"
        self._connection = Connection(url, key or os.environ.get("CUMULANT_API_KEY"), retries, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.http.close()

    def infer(self, model: ModelLike, **fields: Any) -> "InferResult":
        return self._result("infer", model, fields)

    def infer_batch(self, model: ModelLike, **fields: Any) -> "BatchResult":
        return self._result("infer_batch", model, fields).like(fields.get("data"))

    def plan(self, model: ModelLike, **fields: Any) -> "PlanResult":
        return self._result("plan", model, fields)

    def map(self, model: ModelLike, **fields: Any) -> "MapResult":
        return self._result("map", model, fields)

    def sample(self, model: ModelLike, **fields: Any) -> "SampleResult":
        return self._result("sample", model, fields)

    def conjugate(self, model: ModelLike, **fields: Any) -> "ConjugateResult":
        return self._result("conjugate", model, fields)

    def project(self, model: ModelLike, **fields: Any) -> "ProjectResult":
        return self._result("project", model, fields)

    def fit(self, model: ModelLike, **fields: Any) -> "FitResult":
        return self._result("fit", model, fields)

    def answer(
        self, operation: str, model: ModelLike, *, progress: bool = False, control: Control | None = None, **fields: Any
    ) -> dict[str, Any]:
        """An operation's answer in its HTTP shape. With `progress` or `control` it runs as a job."""
        if isinstance(model, os.PathLike):  # nobody else sees what was noticed in the file
            stored = self.upload(model)
            answer = self.answer(operation, stored, progress=progress, control=control, **fields)
            answer["diagnostics"]["warnings"][:0] = stored.warnings
            return answer
        if progress or control:
            job = self.submit(operation, model, **fields)
        else:
            outputs = fields["outputs"] if isinstance(fields.get("outputs"), Iterable) else ()
            has_arrays = operation == "sample" or any(str(name) in _ARRAY_OUTPUTS for name in outputs)
            response = self._post(operation, model, fields, {"Accept": _NPZ} if has_arrays else {})
            if response.status_code != 202:
                is_npz = response.headers.get("Content-Type") == _NPZ
                return npz.read_answer(response.content) if is_npz else json_of(response)
            job = Job(self._connection, json_of(response))
        with job.cancelled_if_interrupted():  # nobody else knows of this job
            return job.answer(progress=progress, control=control)

    def submit(self, operation: str, model: ModelLike, *, idempotency_key: str | None = None, **fields: Any) -> Job:
        """Start a job. A repeat with the same `idempotency_key` gives the same job."""
        headers = {"Prefer": "respond-async"} | ({"Idempotency-Key": idempotency_key} if idempotency_key else {})
        state = json_of(self._post(operation, model, fields, headers))
        return Job(self._connection, state)

    def job(self, id: str) -> Job:
        path = f"/v1/jobs/{quote(id, safe='')}"
        return Job(self._connection, self._connection.json("GET", path, params={"results": False}))

    def jobs(self, status: str | None = None) -> Iterator[Job]:
        return (Job(self._connection, state) for state in self._connection.pages("/v1/jobs", status=status))

    def upload(
        self,
        model: Model | Mapping[str, Any] | str | os.PathLike[str],
        format: str | None = None,
        encoding: str | None = None,
    ) -> StoredModel:
        """Store a model, or the file at a path. Storing it again changes nothing."""
        headers = {}
        if isinstance(model, str | os.PathLike):
            data, format = Path(model).read_bytes(), format or formats.format_of(model)
            if Path(model).suffix.lower() == ".gz":
                headers["Content-Encoding"] = "gzip"
        else:
            built = model if isinstance(model, Model) else from_dict(model)
            format = "npz" if built.kind in ("ising", "pairwise") else "json"
            data, encoding = formats.export(built, format), None
        headers["Content-Type"] = "application/json" if format == "json" else "application/octet-stream"
        params = ({} if format == "json" else {"format": format}) | ({"encoding": encoding} if encoding else {})
        request = {"content": data, "headers": headers, "params": params}
        return results.decoded(StoredModel, self._connection.json("POST", "/v1/models", repeatable=True, **request))

    def models(self) -> Iterator[StoredModel]:
        return (results.decoded(StoredModel, item) for item in self._connection.pages("/v1/models"))

    def summary(self, model: StoredModel | str) -> dict[str, Any]:
        return self._connection.json("GET", _path_of(model))

    def export(self, model: StoredModel | str, format: str = "json") -> bytes:
        return self._connection.send("GET", f"{_path_of(model)}/export", params={"format": format}).content

    def delete(self, model: StoredModel | str) -> None:
        self._connection.send("DELETE", _path_of(model))

    def _result(self, operation: str, model: ModelLike, fields: dict[str, Any]) -> Any:
        return results.result_of(operation, self.answer(operation, model, **fields))

    def _post(
        self, operation: str, model: ModelLike, fields: dict[str, Any], headers: dict[str, str]
    ) -> httpx.Response:
        from cumulant_service.operations import OPERATIONS

        if operation not in OPERATIONS:
            raise InvalidRequest(f"operation: must be one of {', '.join(OPERATIONS)}, not {operation!r}.")
        body = {name: value for name, value in fields.items() if value is not None}
        if isinstance(body.get("method"), str):
            body["method"] = {"name": body["method"]}
        content = encoded(body | self._model_field(model))
        # With a key, a repeat finds the job that the first try made. A direct request changes nothing.
        headers = {"Content-Type": "application/json", "Idempotency-Key": uuid.uuid4().hex} | headers
        return self._connection.send(
            "POST", OPERATIONS[operation].path, repeatable=True, content=content, headers=headers
        )

    def _model_field(self, model: ModelLike) -> dict[str, Any]:
        """A small model travels with the request. A large one is stored first, as npz where its kind allows."""
        if isinstance(model, Mapping):
            model = from_dict(model, "model")
        if isinstance(model, Model):
            numbers = len(model.graph.unary) + len(model.graph.scopes) + len(model.graph.plain.tables)
            numbers += 0 if model.graph.typed is None else len(model.graph.typed.posted)
            if numbers <= _MAX_INLINE_NUMBERS:
                return {"model": model}
        if isinstance(model, Model | os.PathLike):
            model = self.upload(model)
        return {"model_id": model.id if isinstance(model, StoredModel) else model}


def _path_of(model: StoredModel | str) -> str:
    return f"/v1/models/{quote(model.id if isinstance(model, StoredModel) else model, safe='')}"
