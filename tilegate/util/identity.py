"""Which tilegate this is. A result is reused only by one whose code for it is the same, with the same libraries."""

import hashlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata, util
from pathlib import Path

PLUGIN_GROUP, FORMAT_GROUP = "tilegate.plugins", "tilegate.formats"
# Their arithmetic, or their opinion as a witness, is part of every report.
LIBRARIES = ("tilegate", "numpy", "scipy", "ml-dtypes", "onnx", "onnxruntime", "z3-solver")
OPTIONAL_LIBRARIES = ("ai-edge-litert",)

# Folders are left out by name, so that a new one counts until somebody has shown that it need not.
NOT_THE_COMPILER = ("agent", "cli", "client", "migrations", "report/html", "service", "store")
NOT_THE_CHECKER = (*NOT_THE_COMPILER, "codegen", "devices", "faults", "fuzz", "passes", "reduction", "workers")
PACKAGE = Path(__file__).parents[1]


def versions() -> dict[str, str]:
    plugins = (entry.dist for entry in _extensions())
    return _libraries() | {each.name: each.version for each in plugins if each}


@cache
def compiler_identity() -> str:
    """Hash all that a whole report depends on: the compiler, its libraries and the installed plug-ins.

    A version is not enough: a checkout changes without one. No plug-in is imported for this.
    """
    packages = sorted({entry.module.partition(".")[0] for entry in _extensions()})
    theirs = (path for package in packages for path in _files_of(package))
    return _hash(versions(), [*_files_in(PACKAGE, NOT_THE_COMPILER), *theirs])


@cache
def checker_identity() -> str:
    """Hash what judges a pass's work, and no pass: that work is known by its content."""
    return _hash(_libraries(), _files_in(PACKAGE, NOT_THE_CHECKER))


@cache
def passes_identity() -> str:
    """Hash the built-in passes."""
    return _hash({}, _files_in(PACKAGE / "passes"))


def _hash(libraries: dict[str, str], files: Iterable[Path]) -> str:
    contents = [(path.name, hashlib.sha256(path.read_bytes()).digest()) for path in files]
    return hashlib.sha256(ascii([sorted(libraries.items()), contents]).encode()).hexdigest()


def _libraries() -> dict[str, str]:
    found = {name: metadata.version(name) for name in LIBRARIES}
    for name in OPTIONAL_LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _extensions() -> list[metadata.EntryPoint]:
    return [entry for group in (PLUGIN_GROUP, FORMAT_GROUP) for entry in metadata.entry_points(group=group)]


def _files_of(package: str) -> list[Path]:
    spec = util.find_spec(package)
    if spec is None or spec.submodule_search_locations is None:
        return [Path(spec.origin)] if spec and spec.origin else []
    return [path for folder in spec.submodule_search_locations for path in _files_in(Path(folder))]


def _files_in(folder: Path, but: Collection[str] = ()) -> list[Path]:
    """List a folder's files. Python's own, and an editor's hidden ones, come and go while they are read."""
    files: list[Path] = []
    for path in sorted(folder.iterdir()):
        if path.name in ("__pycache__", *but) or path.name.startswith("."):
            continue
        inside = [each.removeprefix(f"{path.name}/") for each in but if each.startswith(f"{path.name}/")]
        files += _files_in(path, inside) if path.is_dir() else [path] if path.is_file() else []
    return files
