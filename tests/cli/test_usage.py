import json
import socket
import subprocess
import sys

import pytest

from tests.support.processes import tilegate, tilegate_here
from tilegate import cli
from tilegate.options import CheckOptions


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("check", "Missing argument 'GRAPH'"),
        ("check g --dim batch", "'batch' is not NAME=N"),
        ("check g --dim n=99999999999", "'--dim'"),
        ("check g -O3", "'-O'"),
        ("check g --tolerance nan", "'--tolerance'"),
        ("check g --snapshot-after tile", "need --snapshots"),
        ("check g --report .", "Is a directory"),
        ("check g --junit file/junit.xml", "Not a directory"),
        ("check g --outputs file", "Not a directory"),
        ("submit g", "'--url'"),
        ("submit g --url localhost:8000", "http://HOST:PORT"),
        ("submit g --url http://127.0.0.1 --report r.json", "need --wait"),
        ("submit g h --url http://127.0.0.1 --wait --report r.json", "one graph's report"),
        ("migrate", "--database-url"),
        ("migrate --database-url mysql://me:secret@127.0.0.1/db", "postgresql://"),
        ("migrate --database-url sqlite:///missing/jobs.db", "Cannot use the database"),
    ],
)
def test_a_usage_error_exits_2_and_names_its_cause(tmp_path, line, words):
    (tmp_path / "file").touch()
    done = tilegate_here(*line.split(), cwd=tmp_path)
    assert done.returncode == 2
    assert words in done.stderr and "secret" not in done.stderr


@pytest.mark.slow
def test_serve_refuses_settings_that_cannot_work(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, words in (
            (["--host", "0.0.0.0"], "--allow-anonymous"),
            (["--port", taken.getsockname()[1]], "Cannot listen"),
            (["--port", 0, "--database-url", "sqlite:///jobs.db"], "--broker-url"),
        ):
            done = tilegate("serve", *flags, cwd=tmp_path)
            assert done.returncode == 2 and words in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", ["check", "submit"])
def test_every_option_of_a_check_has_a_flag(command):
    assert set(CheckOptions.model_fields) <= {flag.name for flag in cli.tilegate.commands[command].params}


def test_help_imports_no_heavy_library():
    code = "import sys, tilegate.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"numpy", "onnx", "pydantic", "rich", "httpx", "sqlalchemy", "celery", "fastapi"}.isdisjoint(loaded)


def test_targets_are_listed_as_a_table_and_as_json():
    assert "tiny" in tilegate("targets").stdout
    assert {"default", "tiny"} <= {target["name"] for target in json.loads(tilegate("targets", "--json").stdout)}
