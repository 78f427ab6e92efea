"""A format that a package adds by the entry point `tilegate.formats`."""

import pytest

import tilegate
from tests.support.plugins import blamed
from tests.support.programs import errors
from tilegate.adapters.formats import installed_formats


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Give a function that installs a package whose entry point names something in `tests.support.chains`."""

    def install(name):
        (package := tmp_path / "site/chains-1.dist-info").mkdir(parents=True)
        (package / "METADATA").write_text("Metadata-Version: 2.1\nName: chains\nVersion: 1\n")
        (package / "entry_points.txt").write_text(f"[tilegate.formats]\nchains = tests.support.chains:{name}\n")
        monkeypatch.syspath_prepend(package.parent)
        installed_formats.cache_clear()

    yield install
    installed_formats.cache_clear()


def trace(tmp_path, **snapshots):
    (folder := tmp_path / "trace").mkdir()
    for name, text in snapshots.items():
        (folder / f"{name}.chain").write_text(text)
    return tilegate.trace(folder)


def test_its_sound_snapshots_pass_with_their_values_compared(tmp_path, install):
    install("ChainFormat")
    report = trace(tmp_path, a="negative negative tanh", b="tanh").report
    assert report.verdict == "passed", report.summary
    assert [(each.name, each.changed, each.numerics.status) for each in report.passes[1:]] == [("b", True, "passed")]


def test_a_pass_that_changes_a_value_is_blamed_and_can_be_reproduced(tmp_path, install):
    install("ChainFormat")
    result = trace(tmp_path, a="abs tanh", b="tanh abs", c="tanh")
    assert blamed(result.report) == ("c", "values-unchanged")
    assert [(each.name, each.text) for each in result.report.snapshots] == [
        ("BeforeC", "tanh\nabs"),
        ("AfterC", "tanh"),
    ]
    result.save_reproducer(tmp_path / "bug.zip")
    assert errors(tilegate.check(tmp_path / "bug.zip").report) == errors(result.report)


def test_a_snapshot_that_it_cannot_read_is_the_fault_of_its_pass(tmp_path, install):
    install("ChainFormat")
    report = trace(tmp_path, a="tanh", b="tnah").report
    assert blamed(report) == ("b", "pass-output-readable") and "tnah, which is no function" in report.summary


def test_its_files_are_no_snapshots_until_it_is_installed(tmp_path):
    report = trace(tmp_path, a="tanh", b="tanh").report
    assert report.verdict == "rejected" and "holds no snapshots" in report.summary


@pytest.mark.parametrize(("name", "words"), [("Missing", "cannot be loaded"), ("nullcontext", "not a tilegate Format")])
def test_an_entry_point_that_names_no_format_is_rejected(tmp_path, install, name, words):
    install(name)
    report = trace(tmp_path, a="tanh", b="tanh").report
    assert report.verdict == "rejected" and words in report.summary
