"""Connections, transactions and migrations, and what their failures mean to a client."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
import structlog
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from cumulant_service.http.problems import Problem, storage_full
from cumulant_service.process.settings import CannotStart
from cumulant_service.store import engines, tables

T = TypeVar("T")

_THREADS = 6  # for reading, and as many for writing
_MOST_CONNECTIONS = 20
_PAGES_AT_ONCE = 4096  # that SQLite gives back to the disk, while other writers wait
_REBUILDING_SHARE = 0.25  # of a file that cannot shrink in place: when this much is free, it is rewritten


class Database:
    def __init__(self, url: str) -> None:
        self.engine = engines.engine_for(url, _MOST_CONNECTIONS)
        self.url = self.engine.url.render_as_string(hide_password=False)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        # SQLite has one writer at a time, and makes the others sleep and try again. A lock is quicker.
        self._writing = threading.Lock() if self.is_sqlite else nullcontext()
        # Apart, so that a long write holds up no read, and no amount of work holds up the probe.
        self._readers = ThreadPoolExecutor(_THREADS, "store-read")
        self._writers = ThreadPoolExecutor(_THREADS, "store-write")
        self._prober = ThreadPoolExecutor(1, "store-probe")

    async def read(self, query: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self._readers.submit(self._read, query, *arguments))

    async def write(self, change: Callable[..., T], *arguments: Any) -> T:
        """In one transaction."""
        return await asyncio.wrap_future(self._writers.submit(self.write_now, change, *arguments))

    async def reachable(self) -> bool:
        probe = self._prober.submit(self._read, lambda connection: connection.scalar(sa.select(1)))
        try:
            return bool(await asyncio.wait_for(asyncio.wrap_future(probe), 2))
        except (Problem, TimeoutError):
            return False

    def _read(self, query: Callable[..., T], *arguments: Any) -> T:
        with as_problems(), self.engine.connect() as connection:
            return query(connection, *arguments)

    def write_now(self, change: Callable[..., T], *arguments: Any) -> T:
        with as_problems(), self._transaction() as connection:
            return change(connection, *arguments)

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self._writing, self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # by itself it would begin only at the first change
            yield connection

    def migrate(self) -> None:
        """Several processes may start at once: they take turns."""
        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        if self.is_sqlite:
            with self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA auto_vacuum=INCREMENTAL")  # it takes effect in a new file
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        with self._transaction() as connection:
            tables.take_turns(connection, "migrations")
            if not self.is_sqlite:
                engines.check_postgres(connection)
            _check_version(connection, known)
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def shrink(self) -> None:
        """Gives the room of deleted rows back to the disk. PostgreSQL's own vacuum sees to that there."""
        if not self.is_sqlite:
            return
        with suppress(sqlite3.Error, sa.exc.SQLAlchemyError), self.engine.connect() as connection:
            raw: Any = connection.connection.driver_connection

            def pragma(name: str) -> int:
                return raw.execute(f"PRAGMA {name}").fetchone()[0]

            if not (free := pragma("freelist_count")):
                return
            if pragma("auto_vacuum"):
                for _ in range(0, free, _PAGES_AT_ONCE):
                    with self._writing:
                        raw.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
            elif free > _REBUILDING_SHARE * pragma("page_count"):
                with self._writing:
                    raw.executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")
            self._empty_the_log(raw)

    def _empty_the_log(self, raw: sqlite3.Connection) -> None:
        """Unless a long reader, such as a backup, still needs it."""
        patience = raw.execute("PRAGMA busy_timeout").fetchone()[0]
        try:
            raw.executescript("PRAGMA busy_timeout=200; PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            raw.execute(f"PRAGMA busy_timeout={patience}")

    def close(self) -> None:
        for threads in (self._readers, self._writers, self._prober):
            threads.shutdown(wait=False, cancel_futures=True)
        self.engine.dispose()


def _check_version(connection: sa.Connection, known: set[str]) -> None:
    found, names = (
        set(MigrationContext.configure(connection).get_current_heads()),
        sa.inspect(connection).get_table_names(),
    )
    if found and not {"blobs", "chunks", "executors"} <= set(names):
        raise CannotStart(
            f"This database's alembic_version ({min(found)}) belongs to another program. "
            "Give Cumulant a database of its own."
        )
    if not found and (taken := set(names) & set(tables.metadata.tables)):
        raise CannotStart(
            f"This database's table {min(taken)} belongs to another program. Give Cumulant a database of its own."
        )
    if found - known:
        raise CannotStart(
            f"The store's schema is version {max(found)}, which is newer than this Cumulant knows ({max(known)}). "
            "Upgrade Cumulant, or restore a backup."
        )


@contextmanager
def as_problems() -> Iterator[None]:
    try:
        yield
    except (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError, sa.exc.TimeoutError) as error:
        cause = getattr(error, "orig", error)
        structlog.get_logger().warning("the store failed", error=str(cause))
        if getattr(cause, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL or getattr(cause, "sqlstate", "") == "53100":
            raise storage_full() from None
        raise Problem("unavailable", "The server cannot use its store. Try again shortly.") from None
