"""Which compiler this is. A report is reused only by a compiler of the same identity."""

import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path

# Their arithmetic, or their opinion as a witness, is part of every report.
LIBRARIES = ("tilegate", "numpy", "scipy", "ml-dtypes", "onnx", "onnxruntime")


def versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in LIBRARIES}


@cache
def compiler_identity() -> str:
    digest = hashlib.sha256(repr(versions()).encode())
    for path in sorted(Path(__file__).parent.rglob("*")):
        if path.is_file() and path.suffix != ".pyc":
            digest.update(path.read_bytes())
    return digest.hexdigest()
