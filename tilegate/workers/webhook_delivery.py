"""Delivering webhooks, signed as the Standard Webhooks specification says."""

import asyncio
import base64
import hmac
import logging
import threading
import time

import httpx

from tilegate.store.webhooks import Message, Webhooks

TIMEOUT_SECONDS = 10  # for all of one attempt, however the receiver spreads its reply

log = logging.getLogger(__name__)


class WebhookDelivery:
    """The sender of due messages. Each webhook has a thread while it has any, so a slow one delays only itself."""

    def __init__(self, webhooks: Webhooks, stopping: threading.Event) -> None:
        self.webhooks, self.stopping = webhooks, stopping
        self._senders: dict[str, threading.Thread] = {}

    def start_due(self) -> list[threading.Thread]:
        """Start sending to each webhook that has a message due and no sender yet. Return the new senders."""
        self._senders = {name: sender for name, sender in self._senders.items() if sender.is_alive()}
        started = {
            webhook_id: threading.Thread(target=self._send_all, args=(webhook_id,), name="webhook", daemon=True)
            for webhook_id in self.webhooks.with_messages_due()
            if webhook_id not in self._senders
        }
        for sender in started.values():
            sender.start()
        self._senders |= started
        return list(started.values())

    def _send_all(self, webhook_id: str) -> None:
        try:
            while not self.stopping.is_set() and (message := self.webhooks.claim(webhook_id)):
                fault = asyncio.run(_post(message))
                self.webhooks.settle(message, fault)
                if fault:
                    log.warning("webhook %s, attempt %d of %s: %s", webhook_id, message.attempt, message.id, fault)
        except Exception as problem:  # a message that was claimed falls due again
            log.warning("cannot deliver to webhook %s: %s", webhook_id, problem)


async def _post(message: Message) -> str | None:
    """Send a message, and say what went wrong, if anything. A redirect is a fault: nobody configured its address.

    It is a coroutine so that it can be cut off. httpx's own limits are for each read, which a trickle never reaches.
    """
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            httpx.AsyncClient(timeout=None) as client,
            client.stream("POST", message.url, content=message.body, headers=_headers(message)) as reply,
        ):
            return None if reply.is_success else f"it answered {reply.status_code}"
    except TimeoutError:
        return f"it gave no final answer within {TIMEOUT_SECONDS:g} s"
    except Exception as problem:  # a bad port or a TLS fault gets past httpx's own classes, and must count as a try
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
