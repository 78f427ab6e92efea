"""Delivering webhooks, signed as the Standard Webhooks specification says."""

import base64
import hmac
import logging
import time

import httpx

from tilegate.store.webhooks import Message, Webhooks

TIMEOUT_SECONDS = 10

log = logging.getLogger(__name__)


def deliver_due(webhooks: Webhooks) -> None:
    while message := webhooks.claim():
        fault = _post(message)
        webhooks.settle(message, fault)
        if fault:
            log.warning("webhook %s, attempt %d of %s: %s", message.webhook_id, message.attempt, message.id, fault)


def _post(message: Message) -> str | None:
    """Send a message, and say what went wrong, if anything. A redirect is a fault: nobody configured its address."""
    try:
        with httpx.stream(
            "POST", message.url, content=message.body, headers=_headers(message), timeout=TIMEOUT_SECONDS
        ) as reply:
            return None if reply.is_success else f"it answered {reply.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as problem:
        return f"{type(problem).__name__}: {problem}"


def _headers(message: Message) -> dict[str, str]:
    key, now = base64.b64decode(message.secret.removeprefix("whsec_")), int(time.time())
    signature = hmac.digest(key, f"{message.id}.{now}.{message.body}".encode(), "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": message.id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
