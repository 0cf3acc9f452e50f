"""Connections, transactions and migrations, and what their failures mean to a client."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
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
from cumulant_service.store import tables

T = TypeVar("T")

_THREADS = 6  # for reading, and as many for writing
_SQLITE_SETTINGS = (
    "busy_timeout=60000",
    "synchronous=FULL",
    "foreign_keys=ON",
    "secure_delete=FAST",  # so that a deletion needs little room on a full disk
    "journal_size_limit=67108864",
)
_POSTGRES_SETTINGS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 10,
    "application_name": "cumulant",
}


class Database:
    def __init__(self, url: str) -> None:
        self.engine = _engine(url)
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
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        with self._transaction() as connection:
            tables.take_turns(connection, "migrations")
            found = MigrationContext.configure(connection).get_current_revision()
            if found is not None and found not in known:
                raise CannotStart(
                    f"The store's schema is version {found}, which is newer than this Cumulant knows ({max(known)}). "
                    "Upgrade Cumulant, or restore a backup."
                )
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def close(self) -> None:
        for threads in (self._readers, self._writers, self._prober):
            threads.shutdown(wait=False, cancel_futures=True)
        self.engine.dispose()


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


def _engine(text: str) -> sa.Engine:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unknown")
    options = {"pool_size": 8, "max_overflow": 2 * _THREADS, "hide_parameters": True}
    if url.get_backend_name() in ("postgres", "postgresql"):
        settings = {name: value for name, value in _POSTGRES_SETTINGS.items() if name not in url.query}
        url = url.set(drivername="postgresql+psycopg")
        engine = sa.create_engine(url, pool_pre_ping=True, connect_args=settings, **options)
        # A frozen process must not keep its locks on jobs that another has to take over.
        _on_connect(engine, ["SET idle_in_transaction_session_timeout = '10s'"])
    elif url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        engine = sa.create_engine(url, connect_args={"isolation_level": "IMMEDIATE"}, **options)
        _on_connect(engine, [f"PRAGMA {setting}" for setting in _SQLITE_SETTINGS])
    else:
        raise CannotStart("database_url: it must look like postgresql://user:password@host/name or sqlite:///path.")
    return engine


def _on_connect(engine: sa.Engine, statements: list[str]) -> None:
    @sa.event.listens_for(engine, "connect")
    def prepare(connection: Any, record: Any) -> None:
        for statement in statements:
            connection.execute(statement)
        connection.commit()
