"""What a solver process can be asked to do. Each task takes its `Parent` first."""

import functools
import hashlib
import math
import mmap
import time
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import orjson
from threadpoolctl import ThreadpoolController

import cumulant
from cumulant import formats
from cumulant.errors import BudgetTooSmall, InvalidRequest
from cumulant.formats import drawing, npz, packed, uai
from cumulant.formats.json_text import Runs, parse_json
from cumulant.model.model import Model
from cumulant.operations import helping
from cumulant.operations.batches.parts import CASES
from cumulant.operations.outputs.results import as_dict
from cumulant.operations.outputs.writing import as_json
from cumulant.solving.bracket import Bracket
from cumulant.solving.budget import OWNER, Budget, Control, Progress
from cumulant.solving.journal import Journal, Workers
from cumulant_service.http import bodies, payloads
from cumulant_service.http.bodies import Outline
from cumulant_service.http.payloads import Payload
from cumulant_service.operations import OPERATIONS
from cumulant_service.pool.child import Parent
from cumulant_service.pool.journal import StoredJournal
from cumulant_service.schemas.requests import OperationRequest

_QUICK_SECONDS = 0.05  # of the processor, which an order gets before it gives way
# A solver is killed at this many times its budget, plus these seconds. Less would kill sound runs on a busy machine.
_OVERRUN, _OVERRUN_SECONDS = 1.25, 3.0
_KEPT_MODELS = 64
_KEPT_BYTES = 2**30
_CUT_SHORT = "The server was busy, and cut this run short. Send it again, or as a job (Prefer: respond-async)."
_RESUMED = "The job was interrupted. Its bounds may be an earlier attempt's, while `runs` and `trace` are the last's."

# The library caches its plans on the Model object, so each owner of a stored model keeps one while it is in use.
_models: OrderedDict[tuple[str, str], tuple[Model, int]] = OrderedDict()
_outlined: list[Any] = []


@dataclass
class StoredModel:
    id: str
    packed: Payload


@dataclass
class Body:
    payload: Payload
    limit: int  # on its unpacked size

    def document(self) -> Any:
        return parse_json(bodies.unpacked(self.payload, self.limit))


@dataclass
class Order:
    """A request to solve, and what it has been granted."""

    operation: str
    body: Body | None  # None for the one that this process has just outlined
    model: StoredModel | None
    started: float  # on the monotonic clock, which all processes share
    memory_mb: float
    threads: int
    gives_way: Literal["unasked", "if cancelled"] | None = None  # to other requests, once it has proved slow
    last_chance: float = math.inf  # after which it is too late to start again, so it gives way with an answer
    as_npz: bool = False
    owner: str = ""
    workers: Workers = Journal.workers
    attempt: int = 0  # of a job, from 1
    known: Bracket = field(default_factory=Bracket)

    def seconds_allowed(self, budget: float) -> float:
        """From now, until its solver is killed."""
        return self.started + _OVERRUN * budget + _OVERRUN_SECONDS - time.monotonic()


@dataclass
class Answer:
    payload: Payload
    stop: str
    seconds: float
    processor_seconds: float
    progress: dict[str, Any] | None  # for a job


def outline(parent: Parent, body: Body) -> Outline:
    _outlined[:] = [body.document()]
    return Outline.of(_outlined[0])


def check(parent: Parent, operation: str, fingerprint: bool) -> str:
    """Refuses an outlined job that could not start. Its fingerprint is a hash that ignores spacing and key order."""
    document = _outlined.pop()
    request = OPERATIONS[operation].parse(document)
    if request.model is not None:
        cumulant.from_dict(request.model, "model")
    if isinstance(cases := document.get("cases"), Runs):
        deque(cases, maxlen=0)  # they are parsed only as they are read, and a fault in the JSON is the sender's to hear
    if not fingerprint:
        return ""
    try:
        text = orjson.dumps(
            [operation, document], default=list, option=orjson.OPT_SORT_KEYS | orjson.OPT_SERIALIZE_NUMPY
        )
    except orjson.JSONEncodeError:
        raise InvalidRequest("The JSON is nested more deeply than any field allows.") from None
    return hashlib.sha256(text).hexdigest()


def solve(parent: Parent, order: Order) -> Answer | None:
    """None if it gave way, and must start again."""
    began, began_on_clock = time.process_time(), time.monotonic()
    operation = OPERATIONS[order.operation]
    model, request = _read(order)
    shortage = None
    if order.memory_mb < request.budget.memory_mb:
        shortage = f"The server could spare only {order.memory_mb:.0f} MB of budget.memory_mb."
        request.budget.memory_mb = order.memory_mb
    progress, gave_way = None, False

    def cancelled() -> bool:
        nonlocal gave_way
        if order.gives_way is None:
            return parent.cancelled()
        gave_way = (order.gives_way == "unasked" or parent.cancelled()) and time.process_time() - began > _QUICK_SECONDS
        return gave_way

    def on_progress(latest: Progress) -> None:
        nonlocal progress
        parent.report(progress := latest)

    _use_blas_threads(order.threads)
    journal = StoredJournal(parent, leads=True, is_first=order.attempt == 1) if order.attempt else Journal()
    journal.workers = order.workers
    control = Control(order.threads, cancelled, on_progress, time.monotonic() - order.started, order.known, journal)
    try:
        answer = operation.execute(model, request, control)
    except BudgetTooSmall as error:
        if gave_way:
            return None
        raise BudgetTooSmall(f"{error.detail} {shortage or ''}".strip(), **error.extra) from None
    diagnostics = answer["diagnostics"]
    if gave_way and time.monotonic() < order.last_chance:
        return None
    if diagnostics["stop"] != "exact":
        resumed = order.known != Bracket()
        diagnostics["warnings"] += filter(None, [gave_way and _CUT_SHORT, resumed and _RESUMED, shortage])
    if order.attempt and order.operation == "infer_batch":
        del answer["results"]  # they are in the job's parts
    data = npz.write_arrays(answer) if order.as_npz else as_json(answer)
    spent = time.monotonic() - began_on_clock, time.process_time() - began
    last = _last_progress(progress, answer.get(operation.bracket or "log_z")) if order.attempt else None
    return Answer(_reply(parent, data), diagnostics["stop"], *spent, last)


def help_with(parent: Parent, order: Order, kind: str, key: str, seconds: float) -> None:
    """Takes parts of a job, whose budget is `seconds`."""
    _use_blas_threads(order.threads)
    OWNER.set(order.owner)
    question = _read(order) if kind == CASES else None
    spent, journal = time.monotonic() - order.started, StoredJournal(parent, leads=False)
    control = Control(order.threads, parent.cancelled, spent=spent, journal=journal)
    if question is None:
        helping.help_with(kind, key, Budget(seconds, order.memory_mb), control)
    else:
        question[1].budget.memory_mb = min(question[1].budget.memory_mb, order.memory_mb)
        OPERATIONS[order.operation].run(*question, control)


def _read(order: Order) -> tuple[Model, OperationRequest]:
    OWNER.set(order.owner)
    request = OPERATIONS[order.operation].parse(_outlined.pop() if order.body is None else order.body.document())
    model = cumulant.from_dict(request.model, "model") if order.model is None else _load(order.model)
    request.model = None  # frees the parsed arrays
    return model, request


def _last_progress(reported: Progress | None, bracket: dict[str, Any] | None) -> dict[str, Any]:
    """The answer's own bracket has the last word: a quick solver reports none."""
    return ({} if reported is None else as_dict(reported)) | ({} if bracket is None else {"log_z": bracket})


def pack(
    parent: Parent, body: Body, format: str | None, encoding: str | None, form_type: str | None
) -> tuple[StoredModel, dict[str, Any]]:
    """An uploaded model as it is stored, and the short part of its summary."""
    data = bodies.unpacked(body.payload, body.limit)
    if form_type is not None:
        name, data = bodies.form_file(data, form_type)
        data, format = bodies.unpacked(data, body.limit), format or formats.format_of(name)
    model = npz.read(data, body.limit) if format == "npz" else formats.read(data, format or "json", encoding)
    del data
    pieces, digest = packed.pieces(model), hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    payload = payloads.keep(pieces, sum(map(len, pieces)), Path(parent.spill))
    return StoredModel(digest.hexdigest()[:32], payload), formats.summary(model, brief=True)


def summarise(parent: Parent, model: StoredModel, facts: dict[str, Any]) -> Payload:
    return _reply(parent, orjson.dumps(facts | formats.summary(_load(model)), option=orjson.OPT_UTC_Z))


def lay_out(parent: Parent, model: StoredModel, around: str | None) -> Payload:
    return _reply(parent, orjson.dumps(drawing.layout(_load(model), around)))


def read_evidence(parent: Parent, model: StoredModel, body: Body) -> Payload:
    names, warnings = _load(model).names, list[str]()
    positions = uai.read_evidence(bytes(bodies.unpacked(body.payload, body.limit)), warnings.append)
    return _reply(parent, orjson.dumps({"evidence": uai.named_evidence(positions, names), "warnings": warnings}))


def export(parent: Parent, model: StoredModel, format: str) -> Payload:
    return _reply(parent, formats.export(_load(model), format))


def case_lines(parent: Parent, result: Payload) -> Payload:
    """Of a batch whose result was stored in one piece."""
    cases = orjson.loads(payloads.read(result))["results"]
    return _reply(parent, b"".join(orjson.dumps(case, option=orjson.OPT_APPEND_NEWLINE) for case in cases))


def files_of(arguments: tuple) -> list[Path]:
    """The stored models that a task with these arguments will map."""
    models = [each.model if isinstance(each, Order) else each for each in arguments]
    return [model.packed for model in models if isinstance(model, StoredModel) and isinstance(model.packed, Path)]


def prepare() -> None:
    """Does once, before the forks, what would otherwise slow each process's first request."""
    _blas()
    for operation in OPERATIONS.values():
        operation.parse(next(iter(operation.examples.values())))
    infer = OPERATIONS["infer"]
    request = infer.parse(next(iter(infer.examples.values())))
    infer.execute(cumulant.from_dict(request.model), request, Control(threads=1))


def _reply(parent: Parent, data: bytes) -> Payload:
    return data if len(data) <= payloads.MOST_IN_MEMORY else payloads.write([data], Path(parent.spill))


def _load(stored: StoredModel) -> Model:
    if (key := (OWNER.get(), stored.id)) in _models:
        _models.move_to_end(key)
        return _models[key][0]
    # Some kernels take only writable arrays. None writes to them, so the mapped pages stay shared.
    buffer: bytearray | mmap.mmap
    if isinstance(stored.packed, bytes):
        buffer = bytearray(stored.packed)
    else:
        with stored.packed.open("rb") as file:
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    while _models and (len(_models) >= _KEPT_MODELS or len(buffer) + sum(s for _, s in _models.values()) > _KEPT_BYTES):
        _models.popitem(last=False)
    _models[key] = packed.loads(buffer), len(buffer)
    return _models[key][0]


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@functools.lru_cache(maxsize=1)  # so it acts only when the number changes
def _use_blas_threads(threads: int) -> None:
    _blas().limit(limits=threads)
