"""Which compiler this is. A report is reused only by a compiler of the same identity."""

import hashlib
from contextlib import suppress
from functools import cache
from importlib import metadata, util
from pathlib import Path

PLUGIN_GROUP, FORMAT_GROUP = "tilegate.plugins", "tilegate.formats"
# Their arithmetic, or their opinion as a witness, is part of every report.
LIBRARIES = ("tilegate", "numpy", "scipy", "ml-dtypes", "onnx", "onnxruntime")
OPTIONAL_LIBRARIES = ("ai-edge-litert",)


def versions() -> dict[str, str]:
    plugins = (entry.dist for entry in _extensions())
    found = {name: metadata.version(name) for name in LIBRARIES}
    for name in OPTIONAL_LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found | {each.name: each.version for each in plugins if each}


@cache
def compiler_identity() -> str:
    """Hash the versions and the files of tilegate and its plug-ins.

    A version is not enough: a checkout changes without one. No plug-in is imported for this.
    """
    digest = hashlib.sha256(repr(sorted(versions().items())).encode())
    packages = {"tilegate", *(entry.module.partition(".")[0] for entry in _extensions())}
    for path in (path for package in sorted(packages) for path in _files(package)):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _extensions() -> list[metadata.EntryPoint]:
    return [entry for group in (PLUGIN_GROUP, FORMAT_GROUP) for entry in metadata.entry_points(group=group)]


def _files(package: str) -> list[Path]:
    spec = util.find_spec(package)
    if spec is None or spec.submodule_search_locations is None:
        return [Path(spec.origin)] if spec and spec.origin else []
    paths = (path for folder in spec.submodule_search_locations for path in Path(folder).rglob("*"))
    return sorted(path for path in paths if path.is_file() and path.suffix != ".pyc")
