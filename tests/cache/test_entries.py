"""Keys, entries, and the folder that keeps them."""

import signal
import sqlite3
import tempfile
from contextlib import closing

import ml_dtypes
import numpy as np
import pytest

from tests.support.processes import eventually
from tilegate.cache import Cache, Kind, NoDigest, digest_of
from tilegate.cache.encoding import decode, encode
from tilegate.cache.storage import FILE, ROW_BYTES, Folder, folder_at
from tilegate.errors import Rejected
from tilegate.ir import Module, symbol


def test_values_that_look_alike_have_different_digests():
    zeros = np.zeros(2, np.float32)
    values = [0, 0.0, -0.0, False, None, "0", b"0", (), ((),), {}, "n", symbol("n"), ("size", "n"), ("a", "b"), ("ab",)]
    values += [zeros, -zeros, zeros.reshape(1, 2), zeros.view(np.int32), {"a": 1, "b": 2}, {"a": 2, "b": 1}]
    assert len(set(map(digest_of, values))) == len(values)
    assert digest_of({"a": zeros, "b": 1}) == digest_of({"b": 1, "a": zeros.copy()})


@pytest.mark.parametrize("value", [object(), len, {1}, Module({})])
def test_what_has_no_content_to_go_by_has_no_digest(value):
    with pytest.raises(NoDigest):
        digest_of((1, [value]))


def test_an_entry_comes_back_as_it_was():
    arrays = np.arange(6).reshape(2, 3).T, np.zeros((0, 2), bool), np.array(-0.5, ml_dtypes.bfloat16)
    *plain, back = decode("key", encode("key", (True, 2**70, float("inf"), "é\n", (), arrays)))
    assert plain == [True, 2**70, float("inf"), "é\n", ()]
    for got, want in zip(back, arrays, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("value", [[1], ({"a": 1},), None, np.float32(1), np.array(["text"], object)])
def test_what_would_not_come_back_as_it_was_is_not_kept(value):
    assert encode("key", value) is None


def test_any_damage_makes_an_entry_a_miss():
    content = encode("key", (0.25, np.arange(3)))
    flipped = [content[:k] + bytes([content[k] ^ 1]) + content[k + 1 :] for k in range(len(content))]
    cut = [content[:k] for k in range(len(content))]
    assert all(decode("key", each) is None for each in [*flipped, *cut, content + b"\0"])
    assert decode("another key", content) is None


def test_a_full_folder_loses_what_was_used_longest_ago(tmp_path):
    folder = Folder(tmp_path, 3 * (100_000 + ROW_BYTES))
    for key in "abc":
        folder.write({key: bytes(100_000)}, ())
    folder.write({"d": bytes(100_000)}, ["a"])
    assert [key for key in "abcd" if folder.read(key)] == ["a", "c", "d"]
    folder.write({str(k): bytes(100_000) for k in range(30)}, ())
    assert (tmp_path / FILE).stat().st_size < 1.1 * folder.most_bytes


def overwritten(path):
    path.write_bytes(b"not a database" * 1000)


def truncated(path):
    path.write_bytes(path.read_bytes()[:5000])


def of_another_schema(path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript("DROP TABLE entries; CREATE TABLE entries (other)")


@pytest.mark.parametrize("damage", [overwritten, truncated, of_another_schema])
def test_a_damaged_file_is_a_miss_and_is_begun_again(tmp_path, damage):
    Folder(tmp_path, 10**6).write({"key": b"old"}, ())
    damage(tmp_path / FILE)
    folder = Folder(tmp_path, 10**6)
    assert folder.read("key") is None
    folder.write({"key": b"new"}, ())
    assert folder.read("key") == b"new"


def test_a_wrong_folder_or_limit_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(Rejected, match="file: it is no folder"):
        folder_at(tmp_path / "file")
    monkeypatch.setenv("TILEGATE_CACHE_MIB", "1G")
    with pytest.raises(Rejected, match="TILEGATE_CACHE_MIB"):
        folder_at(tmp_path)


def test_work_ahead_hands_back_its_entries_and_nothing_else():
    cache, seen = Cache(has_two_cores=True), []

    def work():
        seen.append("the copy")
        cache.entry(Kind.PLANS, lambda: "key").keep(7)

    with cache.ahead(work):
        seen.append("the original")
        eventually(lambda: cache.entry(Kind.PLANS, lambda: "key").value)
    assert (seen, cache.entry(Kind.PLANS, lambda: "key").value) == (["the original"], 7)


def test_work_ahead_is_not_waited_for_and_leaves_no_file(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def work():
        tempfile.mkdtemp(prefix="unfinished")
        signal.pause()

    with Cache(has_two_cores=True).ahead(work):
        eventually(lambda: list(tmp_path.rglob("unfinished*")))
    assert not list(tmp_path.iterdir())


def test_work_ahead_may_fail_in_silence(capfd):
    cache = Cache(has_two_cores=True)
    with cache.ahead(lambda: 1 / 0):
        pass
    assert (cache.counts(), capfd.readouterr().err) == ({}, "")
