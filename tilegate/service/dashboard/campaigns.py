"""Fuzzing campaigns, and what each has found."""

from fastapi import Response

from tilegate.store.filters import Filter

from ..context import Service
from ..routes.campaigns import find_campaign
from .page_helpers import Choice, Visitor, page_router

router = page_router()

PAGE = 30


@router.get("/campaigns")
def campaigns_page(visit: Visitor, project: Choice = None, cursor: Choice = None) -> Response:
    found = visit.store.campaigns.find(Filter(project=project), visit.scope(project), PAGE, cursor)
    return visit.page("campaigns", project=project, found=found)


@router.get("/campaigns/{id}")
def campaign_page(visit: Visitor, id: str, service: Service) -> Response:
    campaign = find_campaign(id, visit.who, service)
    return visit.page("campaign", project=campaign.project, campaign=campaign)
