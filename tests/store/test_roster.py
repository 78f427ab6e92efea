from tilegate.store import roster


def test_a_worker_is_listed_until_it_falls_silent(store, monkeypatch):
    store.roster.announce("a:1", 2)
    store.roster.announce("b:2", 4)
    store.roster.announce("a:1", 0)
    assert store.roster.alive() == {"a:1": 0, "b:2": 4}
    monkeypatch.setattr(roster, "SILENT_SECONDS", -1.0)
    assert store.roster.alive() == {}
    store.roster.announce("c:3", 1)  # which also clears away the silent ones
    monkeypatch.undo()
    assert store.roster.alive() == {"c:3": 1}
