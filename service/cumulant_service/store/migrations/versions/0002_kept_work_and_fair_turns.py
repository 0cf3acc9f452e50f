"""What a job has saved, the parts that workers share, and each job's place in a fair queue."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("priority", sa.Integer, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("kept_seconds", sa.Double, nullable=False, server_default="0"))
    # The priority under which a job that is already waiting was put on the queue.
    op.execute("UPDATE jobs SET priority = created / 1000000 - 1750000000 WHERE finished IS NULL")
    op.create_index("jobs_by_priority", "jobs", ["priority"])
    op.create_index("jobs_by_turn", "jobs", ["status", "priority", "created"])
    op.create_index("jobs_by_owners_turn", "jobs", ["owner", "priority"])
    op.add_column("executors", sa.Column("cores", sa.JSON))
    op.create_table(
        "records",
        sa.Column("job", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "offers",
        sa.Column("job", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("count", sa.BigInteger, nullable=False),
        sa.Column("open", sa.Boolean, nullable=False),
    )
    op.create_table(
        "parts",
        sa.Column("job", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("stop", sa.BigInteger, nullable=False),
        sa.Column("executor", sa.Text),
        sa.Column("turn", sa.Text),
        sa.Column("serial", sa.Integer, nullable=False),
        sa.Column("record", sa.LargeBinary),
        sa.Column("lines_blob", sa.Text, sa.ForeignKey("blobs.key"), index=True),
        sa.ForeignKeyConstraint(["job", "key"], ["offers.job", "offers.key"], ondelete="CASCADE"),
        sa.Index("parts_by_serial", "job", "key", "serial"),
    )
