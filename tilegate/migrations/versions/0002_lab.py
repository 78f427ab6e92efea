"""Devices, their runs and their history."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "devices",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("identity", sa.Text, nullable=False),
        sa.Column("projects", sa.Text),
        sa.Column("quarantine", sa.Text),
        sa.Column("online_until", sa.Double, nullable=False),
    )
    op.create_table(
        "device_labels",
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("device", sa.Text, sa.ForeignKey("devices.name", ondelete="CASCADE"), primary_key=True),
    )
    op.create_table(
        "device_runs",
        sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True),
        sa.Column("wanted", sa.Text, nullable=False),
        sa.Column("patience", sa.Double, nullable=False),
        sa.Column("deadline", sa.Double, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("attempt", sa.BigInteger, nullable=False),
        sa.Column("device", sa.Text),
        sa.Column("lease_until", sa.Double),
        sa.Column("loss", sa.Text),
        sa.Column("report", sa.Text),
        sa.CheckConstraint("state IN ('queued', 'running', 'done', 'cancelled')", name="state"),
        sa.CheckConstraint("(state = 'running') = (lease_until IS NOT NULL)", name="lease"),
        sa.CheckConstraint("(state = 'done') = (report IS NOT NULL)", name="outcome"),
    )
    running = sa.text("state = 'running'")
    op.create_index(
        "ix_device_runs_one_each",
        "device_runs",
        ["device"],
        unique=True,
        postgresql_where=running,
        sqlite_where=running,
    )
    op.create_index("ix_device_runs_state", "device_runs", ["state", "wanted"])
    op.create_table(
        "device_events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("device", sa.Text, sa.ForeignKey("devices.name", ondelete="CASCADE"), nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE")),
        sa.Column("detail", sa.Text),
    )
    op.create_index("ix_device_events_device", "device_events", ["device", "id"])
    op.create_index("ix_device_events_job", "device_events", ["job_id"])
