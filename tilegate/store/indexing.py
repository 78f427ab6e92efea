"""What history keeps of a job, written in the transaction that queues or ends it."""

from sqlalchemy.orm import Session

from tilegate.report import Report
from tilegate.store.tables import Job


def submitted(session: Session, job: Job) -> None:
    """Called once for each job."""


def ended(session: Session, job: Job, report: Report | None) -> None:
    """Called once for each job. A cancelled one has no report."""
