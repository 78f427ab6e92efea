"""Fuzzing campaigns."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from tilegate.store.jobs.campaigns import Campaign, CampaignSpec
from tilegate.store.views import Page

from ..access import Principal, Reader, Submitter
from ..context import Context, Service
from ..parameters import IdempotencyKey
from ..problems import documented
from ..submission import require_installed
from .batches import BatchListing
from .submissions import ACCEPTED

router = APIRouter(prefix="/v1/campaigns", tags=["campaigns"])


@router.post("", status_code=202, responses=ACCEPTED)
def submit_campaign(
    who: Submitter, spec: CampaignSpec, response: Response, service: Service, idempotency_key: IdempotencyKey = None
) -> Campaign:
    """Fuzz with the workers' spare time. The campaign is a batch too: wait for it, or cancel it, as one."""
    who.require(spec.project)
    for target in spec.targets:
        require_installed(target)
    campaign_id = service.store.campaigns.submit(spec, idempotency_key)
    service.store.broker.wake_soon()
    response.headers["Location"] = f"/v1/campaigns/{campaign_id}"
    return find_campaign(campaign_id, who, service)


@router.get("")
def list_campaigns(who: Reader, wanted: Annotated[BatchListing, Query()], service: Service) -> Page[Campaign]:
    """The campaigns that match every filter, newest first."""
    who.require(wanted.project)
    return service.store.campaigns.find(wanted, who.projects, wanted.limit, wanted.cursor)


@router.get("/{id}", responses=documented({404: "There is no such campaign."}))
def get_campaign(who: Reader, id: str, service: Service) -> Campaign:
    """What a campaign has counted and found so far."""
    return find_campaign(id, who, service)


def find_campaign(campaign_id: str, who: Principal, service: Context) -> Campaign:
    campaign = service.store.campaigns.get(campaign_id)
    if campaign is None or not who.sees(campaign.project):
        raise HTTPException(404, f"There is no campaign {campaign_id!r}.")
    return campaign
