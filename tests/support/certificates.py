"""Certificates for the tests' own servers."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest


class Certificate(NamedTuple):
    path: Path
    key: Path


def self_signed(folder, name):
    """Make a certificate that is its own authority. `name` is as in `IP:127.0.0.1`."""
    if not shutil.which("openssl"):
        pytest.skip("Install OpenSSL's command, as with `apt install openssl`.")
    made = Certificate(folder / "certificate.pem", folder / "key.pem")
    line = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    line += ["-subj", "/CN=tests", "-addext", f"subjectAltName={name}", "-out", made.path, "-keyout", made.key]
    subprocess.run(line, check=True, capture_output=True)
    return made
