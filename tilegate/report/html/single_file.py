"""One job's pages as a single file, which asks nothing of any server."""

import base64
import hashlib
from functools import cache

from markupsafe import Markup

from tilegate.report import Report
from tilegate.report.details.archive import Details
from tilegate.report.html.job import JobPages
from tilegate.report.html.links import FileLinks
from tilegate.report.html.passes import BUDGET, PassPage
from tilegate.report.html.rendering import STATIC, STYLES, new_environment, render

MAX_FIGURES = 6  # schedules, maps of the fullest kernels, and maps of the costliest
ALL_PASSES = 1_200_000  # characters of IR, for those that did not fail

_environment = cache(new_environment)


def single_file(name: str, report: Report, details: bytes | None, inject: str | None = None) -> bytes:
    links = FileLinks()
    job = JobPages(links, report.passes, report, Details(details) if details else None)
    links.maps.extend(_held_maps(job))
    links.schedules.extend(job.schedules[:MAX_FIGURES])
    links.rules.extend(job.rules)
    share = min(BUDGET, ALL_PASSES // max(1, sum(row.changed for row in report.passes)))
    passes = [
        PassPage(job, position, budget=BUDGET if row.status == "failed" else share)
        for position, row in enumerate(report.passes)
    ]
    style = "\n".join((STATIC / each).read_text(encoding="utf-8") for each in STYLES)
    script = (STATIC / "page.js").read_text(encoding="utf-8")
    policy = f"default-src 'none'; img-src data:; style-src '{_hash(style)}'; script-src '{_hash(script)}'"
    icon = base64.b64encode((STATIC / "icon.svg").read_bytes()).decode()
    assets = {"style": Markup(style), "script": Markup(script), "policy": policy, "icon": icon}
    return render(_environment(), "single_file.html", name=name, inject=inject, job=job, passes=passes, **assets)


def _held_maps(job: JobPages) -> list[int]:
    """Choose the maps of the fullest kernels, of the costliest, and of any other whose schedule the file holds."""
    scheduled = [name for number in job.schedules[:MAX_FIGURES] for name in job.kernels_in(number)]
    names = [*list(job.costs)[:MAX_FIGURES], *scheduled]
    numbers = [job.map_numbers[name] for name in names if name in job.map_numbers]
    return list(dict.fromkeys([*job.maps[:MAX_FIGURES], *numbers]))


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
