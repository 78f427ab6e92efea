"""Signing in and out."""

import re

from fastapi import HTTPException, Request, Response

from tilegate.report.html.rendering import address

from ..access import principal_for
from . import cookies
from .page_helpers import Visitor, page, page_router, redirect

router = page_router()

LOCAL = re.compile(r"/(?![/\\])[!-~]*")  # a browser reads `//host` and `/\host` as another site


@router.get("/sign-in")
async def sign_in_page(request: Request, next: str = "/") -> Response:
    return page(request, "sign_in", None, next=next, refusal=None)


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    """There is no cookie yet to make a CSRF token from. `same_site` refuses another site's form by its origin."""
    form = await _fields(request)
    secret, destination = form.get("token", "").strip(), form.get("next", "/")
    try:
        who = await principal_for(request, secret)
        refusal = None if "read" in who.scopes else "That token is an agent's. Use one with the scope `read`."
    except HTTPException:
        refusal = "That token is unknown or revoked."
    if refusal:
        return page(request, "sign_in", None, 403, next=destination, refusal=refusal)
    response = redirect(destination if LOCAL.fullmatch(destination) else "/")
    cookies.remember(request, response, secret)
    return response


@router.get("/sign-out")
def sign_out_page(visit: Visitor) -> Response:
    return visit.page("sign_out")


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    """Sign out. The page that asks may be older than what another tab has done since."""
    response, proof = redirect(address("/sign-in")), (await _fields(request)).get("csrf", "")
    if cookies.remembered(request) is None:
        return response
    if proof and not cookies.is_proof(request, proof):  # of an earlier sign-in, or forged: the user must confirm
        return redirect(address("/sign-out"))
    cookies.require_proof(request, proof)
    cookies.forget(request, response)
    return response


async def _fields(request: Request) -> dict[str, str]:
    async with request.form(max_files=0, max_fields=4, max_part_size=8192) as form:
        return {name: value for name, value in form.items() if isinstance(value, str)}
