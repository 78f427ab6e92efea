"""Jobs, the rows of their passes, and their artifacts."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("branch", sa.Text),
        sa.Column("commit", sa.Text),
        sa.Column("priority", sa.BigInteger, nullable=False),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("batch_id", sa.Text),
        sa.Column("source_id", sa.Text),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("attempt", sa.BigInteger, nullable=False),
        sa.Column("losses", sa.BigInteger, nullable=False),
        sa.Column("overruns", sa.BigInteger, nullable=False),
        sa.Column("worker", sa.Text),
        sa.Column("lease_until", sa.Double),
        sa.Column("current_pass", sa.Text),
        sa.Column("started", sa.DateTime(timezone=True)),
        sa.Column("finished", sa.DateTime(timezone=True)),
        sa.Column("verdict", sa.Text),
        sa.Column("summary", sa.Text),
        sa.Column("blamed_pass", sa.Text),
        sa.Column("blamed_rule", sa.Text),
        sa.Column("report", sa.Text),
        sa.Column("draft", sa.Text),
        sa.Column("fingerprint", sa.Text),
        sa.Column("reused_from", sa.Text),
        sa.CheckConstraint("(state = 'waiting') = (draft IS NOT NULL)", name="draft"),
        sa.CheckConstraint("state IN ('queued', 'running', 'waiting', 'done', 'cancelled')", name="state"),
        sa.CheckConstraint("(state = 'running') = (lease_until IS NOT NULL)", name="lease"),
        sa.CheckConstraint("(state = 'done') = (verdict IS NOT NULL AND report IS NOT NULL)", name="outcome"),
        sa.CheckConstraint("(state IN ('done', 'cancelled')) = (finished IS NOT NULL)", name="finished"),
    )
    op.create_index("ix_jobs_created", "jobs", ["created", "id"])
    op.create_index("ix_jobs_state", "jobs", ["state", "project"])
    op.create_index("ix_jobs_served", "jobs", ["project", "started"])
    op.create_index("ix_jobs_key", "jobs", ["project", "idempotency_key"], unique=True)
    op.create_index("ix_jobs_fingerprint", "jobs", ["project", "fingerprint"])
    op.create_table(
        "artifacts",
        sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
    )
    op.create_index("ix_artifacts_digest", "artifacts", ["digest"])
    op.create_table(
        "passes",
        sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("attempt", sa.BigInteger, primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("max_abs_error", sa.Double),
        sa.Column("report", sa.Text, nullable=False),
    )
