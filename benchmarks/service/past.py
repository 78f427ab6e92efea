"""A made-up past, written in bulk: two projects that check 50 models at every commit, with 20 passes a job."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice, product
from typing import Any

from sqlalchemy import insert, text

from tilegate.report import Blame, Finding, PassReport, Report
from tilegate.report.encoding import as_json
from tilegate.report.model import Run
from tilegate.store.database import Database
from tilegate.store.history.commits import rank_of
from tilegate.store.history.models import Measures
from tilegate.store.history.results import key_of
from tilegate.store.jobs.request import JobRequest, Upload
from tilegate.store.tables import BuildRow, CauseRow, Commit, FindingRow, Job, ParentRow, PassRow, ResultRow

Row = dict[str, Any]

PROJECTS, MODELS, BUGS = ("speech", "vision"), 50, 20
PASSES = [PassReport(name=f"pass-{k}", status="passed", seconds=0.01 * k) for k in range(20)]
RUN = Run(cycles=91200, peak_bytes={"UB": 180224, "L1": 262144}, moved_bytes={"DDR->UB": 1048576})
REQUEST = JobRequest(graph=Upload(name="model.onnx", digest="0" * 64)).model_dump_json()
COPY_PASSES = """INSERT INTO passes (job_id, attempt, position, name, status, seconds, report)
    SELECT j.id, 1, p.position, p.name, p.status, p.seconds, p.report FROM jobs j CROSS JOIN passes p
    WHERE p.job_id = :first AND j.id != :first ORDER BY j.id, p.position"""


def job_id(project: str, commit: int, model: int) -> str:
    return key_of(project, str(commit), str(model))


def fill(database: Database, commits: int) -> None:
    rows = _jobs(commits)
    causes: dict[tuple[str, str], list[Row]] = defaultdict(list)
    with database.writer.begin() as connection:
        built = [_commit(*each) for each in product(PROJECTS, range(commits))]
        for table, given in (Commit, built), (BuildRow, built), (ParentRow, [row for row in built if row["parent"]]):
            connection.execute(insert(table), [_columns(table, row) for row in given])
        while chunk := list(islice(rows, 5000)):
            failed = [row for row in chunk if row["cause"]]
            for table, given in (Job, chunk), (ResultRow, chunk), (FindingRow, failed):
                connection.execute(insert(table), [_columns(table, row) for row in given])
            for row in failed:
                causes[row["cause"], ""].append(row)
                causes[row["cause"], row["branch"]].append(row)
        connection.execute(insert(CauseRow), [_cause(*key, members) for key, members in causes.items()])
        first = job_id(PROJECTS[0], 0, 0)
        passes = [vars(row) | {"position": k, "report": as_json(row)} for k, row in enumerate(PASSES)]
        connection.execute(
            insert(PassRow), [_columns(PassRow, row) | {"job_id": first, "attempt": 1} for row in passes]
        )
        connection.execute(text(COPY_PASSES), {"first": first})
        if connection.dialect.name == "postgresql":  # as autovacuum would. Nothing analyses an embedded service's file
            connection.execute(text("ANALYZE"))


def _jobs(commits: int) -> Iterator[Row]:
    outcomes = {bug: _outcome(bug) for bug in (None, *range(BUGS))}
    for commit, project, model in product(range(commits), PROJECTS, range(MODELS)):
        # A tenth of the models fail at any time, each for five commits on end.
        bug = (model + commit // 50) % BUGS if (model + commit // 5) % 10 == 0 else None
        time, name = _time(commit) + timedelta(seconds=model), f"model-{model}"
        yield outcomes[bug] | {
            **dict.fromkeys(("id", "job_id"), job_id(project, commit, model)),
            **dict.fromkeys(("created", "started", "finished"), time),
            **{"project": project, "name": name, "target": "default", "model": key_of(project, name, "default")},
            **{"branch": _branch(commit), "commit": f"c{commit}", "trial": key_of(project, name, str(commit))},
            **{"rank": rank_of(_time(commit)), "cause": None if bug is None else key_of(project, str(bug))},
        }


def _outcome(bug: int | None) -> Row:
    report = Report(verdict="passed", summary="No check found a fault.", passes=PASSES, runs=[RUN])
    finding = Finding(rule=f"rule-{bug}", code="BROKEN", message="The tile does not fit.", op="view#41")
    if bug is not None:
        report.verdict, report.blame = "failed", Blame(pass_=PASSES[bug].name, rule=finding.rule)
        report.passes[bug] = PassReport(name=PASSES[bug].name, status="failed", findings=[finding])
    blamed = report.blame and report.blame.pass_
    return {
        **vars(finding),
        **{"origin": "[]", "position": 0, "op_kind": "view", "pass_name": blamed},
        **{"state": "done", "attempt": 1, "request": REQUEST, "verdict": report.verdict, "summary": report.summary},
        **{"blamed_pass": blamed, "blamed_rule": blamed and finding.rule},
        **{"report": as_json(report), "measures": as_json(Measures.of(report))},
    }


def _commit(project: str, number: int) -> Row:
    parent, time = f"c{number - 1}" if number else None, _time(number)
    labels = {"project": project, "branch": _branch(number), "commit": f"c{number}"}
    place = {"parent": parent, "position": 0, "time": time, "created": time, "rank": rank_of(time)}
    return labels | place | {"id": key_of(*labels.values())}


def _branch(commit: int) -> str:
    return "feature" if commit % 5 == 4 else "main"


def _cause(cause: str, branch: str, members: list[Row]) -> Row:
    seen = {"first_seen": members[0]["created"], "last_seen": members[-1]["created"]}
    return _columns(CauseRow, members[0]) | {"id": cause, "branch": branch, "jobs": len(members), **seen}


def _time(commit: int) -> datetime:
    return datetime(2025, 1, 1, tzinfo=UTC) + timedelta(hours=commit)


def _columns(table: Any, row: Row) -> Row:
    return {column.name: row[column.name] for column in table.__table__.c if column.name in row}
