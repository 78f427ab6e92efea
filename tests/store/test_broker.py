import signal
import sqlite3
import time
from contextlib import closing

from tests.support.stores import open_store
from tilegate.store.broker import QUEUE, Broker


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
        with store.broker.consumer().connection_for_read() as connection:
            assert connection.default_channel.basic_get(QUEUE, no_ack=True)
        store.broker.sweep()
    assert (folder / "jobs.db").exists()
    with closing(sqlite3.connect(folder / "broker.db")) as file:
        assert file.execute("SELECT visible FROM kombu_message").fetchall() == [(1,), (1,)]
