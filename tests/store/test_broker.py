import signal
import sqlite3
import time
from contextlib import closing

import pytest
from redis import Redis as RedisClient

from tests.support.certificates import self_signed
from tests.support.servers import Redis
from tests.support.stores import open_store
from tilegate.store.broker import Broker
from tilegate.store.celery_app import QUEUE, Consumer
from tilegate.store.settings import BadSetting


def test_waking_gives_up_quickly_on_a_redis_that_is_silent_or_gone(redis, caplog):
    broker = Broker(redis.url)
    broker.wake()
    assert caplog.text == ""
    for harm in (lambda: redis.process.send_signal(signal.SIGSTOP), redis.stop):
        harm()
        caplog.clear()
        start = time.monotonic()
        broker.wake()
        assert time.monotonic() - start < 5
        assert "cannot wake a worker" in caplog.text


def test_sweeping_deletes_delivered_messages_only(tmp_path):
    folder = tmp_path / "odd name?;%20#@"  # it has to survive two libraries' URL parsers
    with closing(open_store(folder)) as store:
        for _ in range(3):
            store.broker.wake()
        with Consumer(store.broker.url, print).app.connection_for_read() as connection:
            assert connection.default_channel.basic_get(QUEUE, no_ack=True)
        store.broker.sweep()
    assert (folder / "jobs.db").exists()
    with closing(sqlite3.connect(folder / "broker.db")) as file:
        assert file.execute("SELECT visible FROM kombu_message").fetchall() == [(1,), (1,)]


def test_variables_meant_for_another_celery_change_nothing(redis, tmp_path, monkeypatch):
    def set_variables():
        """Called before each client is made, since making one removes them."""
        for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
            monkeypatch.setenv(f"CELERY_{name}", f"redis://127.0.0.1:{redis.port}/1")
        monkeypatch.setenv("CELERY_LOADER", "no.such:Loader")

    for url in (redis.url, f"sqla+sqlite:///{tmp_path}/broker.db"):
        set_variables()
        with closing(Broker(url)) as broker:
            broker.wake()
        set_variables()
        with Consumer(url, print).app.connection_for_read() as connection:
            assert connection.default_channel.basic_get(QUEUE, no_ack=True)
    with RedisClient(host="127.0.0.1", port=redis.port, db=1) as other:
        assert other.keys() == []


@pytest.fixture(scope="module")
def tls_redis(tmp_path_factory):
    with Redis(self_signed(tmp_path_factory.mktemp("tls"), "IP:127.0.0.1")) as server:
        yield server


def ping(url):
    with closing(Broker(url)) as broker:
        broker.ping()


def listen(url):
    with Consumer(url, print).app.connection_for_read() as connection:
        connection.ensure_connection(max_retries=0)


@pytest.mark.parametrize("connect", [ping, listen])
def test_over_tls_the_servers_certificate_and_name_are_verified(tls_redis, connect, monkeypatch):
    url, authority = tls_redis.url, tls_redis.certificate.path
    by_another_name = url.replace("127.0.0.1", "localhost")
    connect(f"{url}?ssl_ca_certs={authority}")
    connect(f"{by_another_name}?ssl_cert_reqs=none")
    with pytest.raises(Exception, match=r"self.signed certificate"):
        connect(url)
    with pytest.raises(Exception, match="Hostname mismatch"):
        connect(f"{by_another_name}?ssl_ca_certs={authority}")
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    connect(url)
    with pytest.raises(Exception, match="Hostname mismatch"):
        connect(by_another_name)


def test_a_slip_in_the_url_is_explained():
    with pytest.raises(BadSetting, match="ssl_cert_reqs is not"):
        Broker("rediss://127.0.0.1:1/0?ssl_cert_reqs=require")
