"""Connections to each sort of database, and the sorts that Cumulant cannot use."""

import sqlite3
from typing import Any

import sqlalchemy as sa

from cumulant_service.process.settings import CannotStart

_OLDEST_SQLITE = (3, 35)  # the first with RETURNING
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
    "client_encoding": "utf8",
    "prepare_threshold": None,  # a pooler such as PgBouncer may give each transaction another session
}


def engine_for(text: str, most_connections: int) -> sa.Engine:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unknown")
    kept = most_connections * 2 // 5
    options = {"pool_size": kept, "max_overflow": most_connections - kept, "hide_parameters": True}
    if url.get_backend_name() in ("postgres", "postgresql"):
        settings = {name: value for name, value in _POSTGRES_SETTINGS.items() if name not in url.query}
        url = url.set(drivername="postgresql+psycopg")
        engine = sa.create_engine(url, pool_pre_ping=True, connect_args=settings, **options)
        # A frozen process must not keep its locks on jobs that another has to take over.
        _on_connect(engine, ["SET idle_in_transaction_session_timeout = '10s'"])
    elif url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise CannotStart(
                f"This Python has SQLite {'.'.join(map(str, sqlite3.sqlite_version_info))}, and the store needs 3.35 "
                "or later. Use a Python with a newer one, or give --database-url for PostgreSQL."
            )
        engine = sa.create_engine(url, connect_args={"isolation_level": "IMMEDIATE"}, **options)
        _on_connect(engine, [f"PRAGMA {setting}" for setting in _SQLITE_SETTINGS])
    else:
        raise CannotStart("database_url: it must look like postgresql://user:password@host/name or sqlite:///path.")
    return engine


def check_postgres(connection: sa.Connection) -> None:
    facts = connection.exec_driver_sql(
        "SELECT current_setting('server_encoding') AS encoding, quote_ident(current_user) AS role, "
        "quote_ident(current_database()) AS name, quote_ident(coalesce(current_schema(), 'public')) AS schema, "
        "to_regnamespace('dbos') IS NOT NULL OR has_database_privilege(current_database(), 'CREATE') AS has_queue, "
        "to_regclass('jobs') IS NOT NULL OR has_schema_privilege(current_schema(), 'CREATE') AS has_tables"
    ).one()
    if facts.encoding != "UTF8":
        raise CannotStart(
            f"The database's encoding is {facts.encoding}, and Cumulant needs UTF8. Make one with "
            "CREATE DATABASE name ENCODING 'UTF8' TEMPLATE template0."
        )
    needs = {f"DATABASE {facts.name}": facts.has_queue, f"SCHEMA {facts.schema}": facts.has_tables}
    if grants := [f"GRANT CREATE ON {place} TO {facts.role};" for place, has in needs.items() if not has]:
        raise CannotStart(f"The database's user lacks the CREATE right. Have its owner run: {' '.join(grants)}")


def _on_connect(engine: sa.Engine, statements: list[str]) -> None:
    @sa.event.listens_for(engine, "connect")
    def prepare(connection: Any, record: Any) -> None:
        for statement in statements:
            connection.execute(statement)
        connection.commit()
