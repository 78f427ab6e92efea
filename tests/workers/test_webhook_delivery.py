import base64
import hashlib
import hmac
import json
import socket
import threading
from contextlib import suppress

from tests.support.canned import canned
from tests.support.processes import eventually
from tests.support.stores import batch_of, failed, finish_next
from tilegate.store import webhooks
from tilegate.workers import webhook_delivery
from tilegate.workers.webhook_delivery import WebhookDelivery

OK = (200, {}, {})


def deliver_due(hooks):
    for sender in WebhookDelivery(hooks, threading.Event()).start_due():
        sender.join()


def finish_a_batch(store, **options):
    batch = batch_of(store, "model", **options)
    finish_next(store, failed())
    return batch.id


def test_a_finished_batch_is_told_signed_to_its_projects_webhooks(store):
    with canned(OK) as (url, requests):
        _, secret = store.webhooks.add(f"{url}/vision", "vision")
        store.webhooks.add(f"{url}/speech", "speech")
        batch_id = finish_a_batch(store, project="vision")
        for _ in range(2):
            deliver_due(store.webhooks)
    [request] = requests
    data = json.loads(request.body)["data"]
    assert (request.path, data["id"], data["verdict"]) == ("/vision", batch_id, "failed")
    signed = "{webhook-id}.{webhook-timestamp}.".format_map(request.headers).encode() + request.body
    signature = hmac.new(base64.b64decode(secret.removeprefix("whsec_")), signed, hashlib.sha256).digest()
    assert request.headers["webhook-signature"] == "v1," + base64.b64encode(signature).decode()


def test_a_message_is_tried_again_under_one_id_and_follows_no_redirect(store, monkeypatch):
    monkeypatch.setattr(webhooks, "RETRY_SECONDS", (-1, -1, -1))
    with canned((500, {}, {}), None, (307, {"Location": "/elsewhere"}, {}), OK) as (url, requests):
        store.webhooks.add(f"{url}/hook")
        finish_a_batch(store)
        deliver_due(store.webhooks)
    assert [request.path for request in requests] == ["/hook"] * 4
    assert len({request.headers["webhook-id"] for request in requests}) == 1
    assert [(hook.owed, hook.given_up) for hook in store.webhooks.all()] == [(0, 0)]


def test_a_retry_waits_its_turn_and_the_last_one_gives_up(store, monkeypatch):
    with canned(*[(503, {}, {})] * 2) as (url, requests):
        store.webhooks.add(url)
        for pauses in ((600,), ()):
            monkeypatch.setattr(webhooks, "RETRY_SECONDS", pauses)
            finish_a_batch(store)
            deliver_due(store.webhooks)
    [hook] = store.webhooks.all()
    assert (len(requests), hook.owed, hook.given_up, hook.last_fault) == (2, 1, 1, "it answered 503")


def test_a_silent_receiver_delays_only_its_own_messages(store, monkeypatch):
    monkeypatch.setattr(webhook_delivery, "TIMEOUT_SECONDS", 600)
    delivery = WebhookDelivery(store.webhooks, threading.Event())
    with socket.create_server(("127.0.0.1", 0)) as silent, canned(OK) as (url, requests):
        store.webhooks.add(f"http://127.0.0.1:{silent.getsockname()[1]}", "vision")
        store.webhooks.add(url, "speech")
        for _ in range(3):
            finish_a_batch(store, project="vision")
        [stuck] = delivery.start_due()
        finish_a_batch(store, project="speech")
        [other] = delivery.start_due()
        eventually(lambda: not other.is_alive())
        assert len(requests) == 1 and stuck.is_alive()
    stuck.join()
    assert [hook.owed for hook in store.webhooks.all()] == [3, 0]


def test_a_receiver_that_is_for_ever_processing_is_cut_off(sqlite_store, monkeypatch):
    def process(listener):
        with listener.accept()[0] as connection, suppress(OSError):
            while not done.wait(0.01):
                connection.sendall(b"HTTP/1.1 102 Processing\r\n\r\n")

    done = threading.Event()
    monkeypatch.setattr(webhook_delivery, "TIMEOUT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=process, args=(listener,), daemon=True).start()
        sqlite_store.webhooks.add(f"http://127.0.0.1:{listener.getsockname()[1]}")
        finish_a_batch(sqlite_store)
        [sender] = WebhookDelivery(sqlite_store.webhooks, threading.Event()).start_due()
        eventually(lambda: not sender.is_alive())
        done.set()
    [hook] = sqlite_store.webhooks.all()
    assert (hook.owed, hook.last_fault) == (1, "it gave no final answer within 0.5 s")
