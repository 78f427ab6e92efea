"""Schemathesis against the real server: no 5xx, and no reply outside the specification.

On its own, it goes deeper: `FUZZ_EXAMPLES=100 pytest tests/service/test_schemathesis.py`.
"""

import os
import subprocess
from contextlib import closing

import pytest

from tests.support.api import app_on, serving
from tests.support.processes import TILEGATE
from tests.support.stores import batch_of, failed, finish_next, passed, upload

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)
# Real names now and then, so that requests get past the 404.
SETTINGS = """
[dictionaries.ids]
values = {ids}
[dictionaries.labels]
values = ["default", "main", "model", "c1", "c2", "file"]
[parameters]
"path.id" = {{ dictionary = "ids", probability = 0.7 }}
before = {{ dictionary = "ids", probability = 0.7 }}
after = {{ dictionary = "ids", probability = 0.7 }}
name = {{ dictionary = "labels", probability = 0.5 }}
commit = {{ dictionary = "labels", probability = 0.5 }}
against = {{ dictionary = "labels", probability = 0.5 }}
"""


def some_past(store):
    ids, artifacts = [], {"file": upload(store, "file", b"made").digest}
    for commit, report in (("c1", passed()), ("c2", failed(node="a\0b"))):
        ids += [batch_of(store, "model", branch="main", commit=commit).id, finish_next(store, report, artifacts)]
    return ids


@pytest.mark.slow
def test_no_request_breaks_the_service_or_gets_a_reply_outside_the_specification(stores, postgres, tmp_path):
    examples = os.environ.get("FUZZ_EXAMPLES")
    depth = ["--max-examples", examples] if examples else ["--max-examples", "4", "--phases", "fuzzing", "--seed", "1"]
    with closing(stores.fresh(tmp_path, postgres)) as store, serving(store) as url:  # Postgres refuses more than SQLite
        app_on(store, 2**20).state.context.closing.set()  # so that no stream or `wait` is held open
        (tmp_path / "schemathesis.toml").write_text(SETTINGS.format(ids=some_past(store)))
        line = [TILEGATE.with_name("schemathesis"), "run", f"{url}/openapi.json", "--checks", ",".join(CHECKS)]
        done = subprocess.run([*line, *depth, "--max-redirects", "0"], cwd=tmp_path, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
