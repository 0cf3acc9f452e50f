"""The schema as it is today. A change here needs a migration in migrations/versions/."""

import re
import time
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

metadata = sa.MetaData()

# Models, requests and results are kept in chunks, as neither database takes a value of over a gigabyte.
blobs = sa.Table(
    "blobs",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Index("blobs_by_owner", "owner", "size"),
)

chunks = sa.Table(
    "chunks",
    metadata,
    sa.Column("blob", sa.Text, sa.ForeignKey("blobs.key", ondelete="CASCADE"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

models = sa.Table(
    "models",
    metadata,
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("created", sa.BigInteger, nullable=False),
    sa.Column("blob", sa.Text, sa.ForeignKey("blobs.key"), nullable=False, index=True),
    sa.Column("facts", sa.JSON, nullable=False),
    sa.Index("models_by_age", "owner", "created", "id"),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("operation", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False, index=True),
    sa.Column("idempotency_key", sa.Text),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("seconds", sa.Double, nullable=False),
    sa.Column("memory_mb", sa.Double),
    sa.Column("model_id", sa.Text),
    sa.Column("model_blob", sa.Text, sa.ForeignKey("blobs.key"), index=True),
    sa.Column("request_blob", sa.Text, sa.ForeignKey("blobs.key"), index=True),
    sa.Column("result_blob", sa.Text, sa.ForeignKey("blobs.key"), index=True),
    sa.Column("problem", sa.Text),
    sa.Column("progress", sa.JSON, nullable=False),
    sa.Column("workflow", sa.Text, nullable=False),  # the only one that may start the job
    sa.Column("attempts", sa.Integer, nullable=False),  # only the latest attempt may write
    sa.Column("deaths", sa.Integer, nullable=False),
    sa.Column("cancelling", sa.Boolean, nullable=False),
    sa.Column("created", sa.BigInteger, nullable=False),
    sa.Column("started", sa.BigInteger),
    sa.Column("finished", sa.BigInteger, index=True),
    sa.Column("priority", sa.Integer, nullable=False, server_default="0"),  # the lowest starts first
    sa.Column(
        "kept_seconds", sa.Double, nullable=False, server_default="0"
    ),  # of the budget, that its records are worth
    sa.Index("jobs_by_priority", "priority"),
    sa.Index("jobs_by_turn", "status", "priority", "created"),
    sa.Index("jobs_by_owners_turn", "owner", "priority"),
    sa.Index("jobs_by_age", "owner", "created", "id"),
    sa.Index("jobs_by_idempotency_key", "owner", "idempotency_key", unique=True),
)

executors = sa.Table(
    "executors",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("slots", sa.Integer, nullable=False),
    sa.Column("beats", sa.BigInteger, nullable=False),
    sa.Column("cores", sa.JSON),
)

records = sa.Table(
    "records",
    metadata,
    sa.Column("job", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

offers = sa.Table(
    "offers",
    metadata,
    sa.Column("job", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("count", sa.BigInteger, nullable=False),
    sa.Column("open", sa.Boolean, nullable=False),  # to helpers
)

parts = sa.Table(
    "parts",
    metadata,
    sa.Column("job", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True),
    sa.Column("stop", sa.BigInteger, nullable=False),
    sa.Column("executor", sa.Text),
    sa.Column("turn", sa.Text),
    sa.Column("serial", sa.Integer, nullable=False),  # from 1, in the order of finishing, and 0 until then
    sa.Column("record", sa.LargeBinary),
    sa.Column("lines_blob", sa.Text, sa.ForeignKey("blobs.key"), index=True),
    sa.ForeignKeyConstraint(["job", "key"], ["offers.job", "offers.key"], ondelete="CASCADE"),
    sa.Index("parts_by_serial", "job", "key", "serial"),
)

ID = re.compile("[0-9a-f]{32}")
CURSOR = f"^[0-9]{{1,18}}-{ID.pattern}$"


def now() -> int:
    """Times are stored as microseconds since 1970."""
    return time.time_ns() // 1000


def as_datetime(microseconds: int | None) -> datetime | None:
    return None if microseconds is None else datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)


def page(
    connection: sa.Connection, table: sa.Table, query: sa.Select, limit: int, cursor: str | None
) -> tuple[list[sa.Row], str | None]:
    """The newest rows first, and the cursor of the next page."""
    query = query.order_by(table.c.created.desc(), table.c.id.desc()).limit(limit + 1)
    if cursor is not None:
        created, last_id = cursor.strip().split("-")
        query = query.where(sa.tuple_(table.c.created, table.c.id) < (int(created), last_id))
    rows = list(connection.execute(query))
    return rows[:limit], f"{rows[limit - 1].created}-{rows[limit - 1].id}" if len(rows) > limit else None


def take_turns(connection: sa.Connection, *names: str) -> None:
    """Transactions that give the same names run one after the other, as all that write to SQLite do."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtextextended("/".join(names), 0))))
