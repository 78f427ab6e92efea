"""What each rule means."""

from functools import cache
from typing import Any

from fastapi import HTTPException, Response

from .page_helpers import Choice, Visitor, page_router

router = page_router()


@router.get("/rules")
def rules_page(visit: Visitor, name: Choice = None) -> Response:
    rules = [rule for rule in _rules() if name in (None, rule["name"])]
    if not rules:
        raise HTTPException(404, f"There is no rule {name!r} here. It may be of a plug-in that only the workers have.")
    return visit.page("rules", name=name, rules=rules)


@cache
def _rules() -> list[dict[str, Any]]:
    from tilegate.driver import listings  # it brings the whole compiler, which no other page needs

    return sorted(listings.rules(), key=lambda rule: rule["name"])
