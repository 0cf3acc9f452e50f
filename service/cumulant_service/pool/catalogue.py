"""Stored models as solver processes need them: local files that they all map, so that nothing is copied."""

import asyncio
import math
import time
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from cumulant_service.http import payloads
from cumulant_service.http.payloads import Scratch
from cumulant_service.pool.tasks import StoredModel
from cumulant_service.store import blobs, models
from cumulant_service.store.database import Database

_TRUSTED_SECONDS = 1.0  # for which another process may go on answering with a deleted model
_KEPT_SECONDS = 600.0  # disk, against fetching an idle model again
_KEPT_BYTES, _CROWDED_SECONDS = 4 * 2**30, 60.0  # past that size, an idle copy is kept only this long


@dataclass
class Copy:
    """Its file is deleted once the catalogue and every request have let go of this."""

    model: StoredModel
    size: int
    used: float
    processor_seconds: dict[str, float] = field(default_factory=dict)  # of each operation's last request

    def __post_init__(self) -> None:
        weakref.finalize(self, payloads.discard, self.model.packed)


class Catalogue:
    def __init__(self, database: Database, scratch: Scratch) -> None:
        self._database, self._scratch = database, scratch
        self._confirmed: dict[tuple[str, str], tuple[float, str]] = {}  # by owner and id: when, and the blob
        self._deletions = 0
        self._copies: dict[str, Copy] = {}
        self._fetching: dict[str, asyncio.Task[None]] = {}

    async def find(self, owner: str, model_id: str) -> Copy:
        """Asks the store at most about once a second for each model."""
        now, deletions = time.monotonic(), self._deletions
        when, blob = self._confirmed.get((owner, model_id), (-math.inf, ""))
        if now - when > _TRUSTED_SECONDS:
            blob = (await self._database.read(models.get, owner, model_id)).blob
            if deletions == self._deletions:
                self._confirmed[owner, model_id] = now, blob
        return await self.open(model_id, blob)

    async def open(self, model_id: str, blob: str) -> Copy:
        while model_id not in self._copies:
            if blob not in self._fetching:
                self._fetching[blob] = asyncio.create_task(self._fetch(model_id, blob))
            await asyncio.shield(self._fetching[blob])
        copy = self._copies[model_id]
        copy.used = time.monotonic()
        return copy

    async def _fetch(self, model_id: str, blob: str) -> None:
        try:
            packed = await self._database.read(blobs.get, blob, self._scratch.new_path(), True)
        finally:
            del self._fetching[blob]
        if packed is None:
            raise models.not_found(model_id)
        self._adopt(StoredModel(model_id, packed))

    async def add(self, owner: str, model: StoredModel, facts: dict[str, Any], quota_mb: float) -> tuple[sa.Row, bool]:
        """The model's row, and whether it is new. A file that holds the model becomes the local copy."""
        try:
            added = await self._database.write(models.add, owner, model.id, model.packed, facts, quota_mb)
        except BaseException:
            payloads.discard(model.packed)
            raise
        if isinstance(model.packed, Path):
            self._adopt(model)
        return added

    def _adopt(self, model: StoredModel) -> None:
        if model.id in self._copies:
            payloads.discard(model.packed)
        else:
            self._copies[model.id] = Copy(model, payloads.size_of(model.packed), time.monotonic())

    async def delete(self, owner: str, model_id: str) -> None:
        await self._database.write(models.delete, owner, model_id)
        self._deletions += 1
        self._confirmed.pop((owner, model_id), None)
        self._copies.pop(model_id, None)

    def tidy(self) -> None:
        now, total = time.monotonic(), 0
        self._confirmed = {key: entry for key, entry in self._confirmed.items() if now - entry[0] < _TRUSTED_SECONDS}
        for copy in sorted(self._copies.values(), key=lambda copy: -copy.used):
            total += copy.size
            if now - copy.used > (_KEPT_SECONDS if total <= _KEPT_BYTES else _CROWDED_SECONDS):
                del self._copies[copy.model.id]
