"""The site's templates and static files. They build on those of a job's pages, in `tilegate.report.html`."""

import hashlib
from collections.abc import Mapping
from functools import cache, partial
from importlib.resources import files

from jinja2 import Environment, PackageLoader

from tilegate.report.html.rendering import address, new_environment

STATIC_PACKAGES = ("tilegate.service.dashboard", "tilegate.report.html")  # `/static` serves each one's `static/`


@cache
def environment(prefix: str) -> Environment:
    """Make the site's environment. Its `address` and `static` put the prefix on a path, and `root` is the prefix."""

    def prefixed(path: str, fields: Mapping[str, object] | None = None, /, **query: object) -> str:
        return address(prefix + path, fields, **query)

    site = new_environment(PackageLoader("tilegate.service.dashboard"))
    site.globals |= {"root": prefix, "address": prefixed, "static": partial(static, prefix)}
    return site


@cache
def static(prefix: str, name: str) -> str:
    """Make a static file's address. It changes with the file, so that no browser keeps an older release's."""
    candidates = (files(package) / "static" / name for package in STATIC_PACKAGES)
    content = next(file for file in candidates if file.is_file()).read_bytes()
    return address(f"{prefix}/static/{name}", v=hashlib.sha256(content).hexdigest()[:8])
