"""A share of a fuzzing campaign, as a job."""

from tilegate.driver.registry import Registry
from tilegate.fuzz import Plan, fuzz
from tilegate.fuzz.graphs import Limits
from tilegate.fuzz.plan import Subject
from tilegate.report import Progress, Report
from tilegate.report.encoding import as_json
from tilegate.report.fuzzing import TALLY_FILE

from .compiler import Submission


def fuzz_share(submission: Submission, progress: Progress) -> Report:
    """Check the share's graphs. Its failures' folders and its tally become the job's artifacts."""
    share, registry = submission.share, Registry.load()
    assert share is not None and submission.seconds is not None
    pipeline = registry.named_pipeline(submission.pipeline) if submission.pipeline else None
    options = submission.options.model_dump(exclude_defaults=True, exclude={"seed"})
    subjects = tuple(
        Subject(name, pipeline=pipeline, options=options, chip=registry.named_target(name)) for name in share.targets
    )
    plan = Plan(subjects, submission.options.seed, Limits.of(share.ops, share.dtypes))
    numbers = range(share.start, share.stop)
    tally = fuzz(plan, submission.out, seconds=submission.seconds, numbers=numbers, mutes=share.mute)
    (submission.out / TALLY_FILE).write_text(as_json(tally), encoding="utf-8")  # a share is never resumed
    return Report(verdict=tally.verdict, summary=tally.summary)
