"""The site's templates and static files. They build on those of a job's pages, in `tilegate.report.html`."""

import hashlib
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader

from tilegate.report.html.rendering import address, new_environment

STATIC_PACKAGES = ("tilegate.service.dashboard", "tilegate.report.html")  # `/static` serves each one's `static/`


@cache
def environment() -> Environment:
    site = new_environment(PackageLoader("tilegate.service.dashboard"))
    site.globals["static"] = static
    return site


@cache
def static(name: str) -> str:
    """Make a static file's address. It changes with the file, so that no browser keeps an older release's."""
    candidates = (files(package) / "static" / name for package in STATIC_PACKAGES)
    content = next(file for file in candidates if file.is_file()).read_bytes()
    return address(f"/static/{name}", v=hashlib.sha256(content).hexdigest()[:8])
