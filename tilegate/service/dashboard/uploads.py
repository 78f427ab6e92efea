"""The dialog in which an upload is looked over before it is sent."""

from fastapi import Response

from tilegate import targets

from ..access import Submitter
from .page_helpers import Choice, Visitor, page_router

router = page_router()

DEFAULT_PROJECT = "default"


@router.get("/upload-dialog")
def upload_dialog(visit: Visitor, who: Submitter, project: Choice = None) -> Response:
    """`project` is that of the page on which the files were dropped."""
    who.require(project)
    projects = visit.queries.projects(who.projects)
    chosen = (project or "").strip() or _obvious(who.projects)  # the service trims it too
    return visit.page("upload", chosen=chosen, projects=projects, targets=targets.builtin_names())


def _obvious(allowed: frozenset[str] | None) -> str | None:
    """Choose a project where the page names none. Among a token's several, only the user can."""
    if allowed is None:
        return DEFAULT_PROJECT
    return next(iter(allowed)) if len(allowed) == 1 else None
