from tilegate.store import worker_registry


def test_a_worker_is_listed_until_it_falls_silent(store, monkeypatch):
    store.workers.announce("a:1", 2)
    store.workers.announce("b:2", 4)
    store.workers.announce("a:1", 0)
    assert store.workers.alive() == {"a:1": 0, "b:2": 4}
    monkeypatch.setattr(worker_registry, "SILENT_SECONDS", -1.0)
    assert store.workers.alive() == {}
    store.workers.announce("c:3", 1)  # which also clears away the silent ones
    monkeypatch.undo()
    assert store.workers.alive() == {"c:3": 1}
