"""The templates' environment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tilegate.report import coverage
from tilegate.report.html import filters
from tilegate.report.html.drawing.axes import Scale
from tilegate.report.html.drawing.heat import heat_map
from tilegate.report.html.drawing.lanes import lanes_of, outline
from tilegate.report.html.drawing.memory import largest_first, tier_maps
from tilegate.report.text import showing

STATIC = Path(__file__).parent / "static"
STYLES = ("base.css", "parts.css", "figures.css")
MAX_TEXT = 1500  # characters of any one value, since a graph's names have no limit of their own


def render(environment: Environment, template: str, /, **values: Any) -> bytes:
    """Fill a template, and encode it. A name from a graph may hold a lone surrogate, which is replaced."""
    return environment.get_template(template).render(values).encode(errors="replace")


def address(path: str, fields: Mapping[str, object] | None = None, /, **query: object) -> str:
    """Join a path and a query.

    Users' text goes only in the query, where quoting keeps it text. Empty values are left out.
    """
    given = {key: value for key, value in {**(fields or {}), **query}.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, doseq=True, errors='replace')}" if given else path


def new_environment(*loaders: BaseLoader) -> Environment:
    """Make an environment that has a job's templates, and those of `loaders`, which may import them."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader("tilegate.report.html"), *loaders]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_bounded,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {each.__name__: each for each in filters.FILTERS}
    helpers = (address, Scale, heat_map, lanes_of, outline, tier_maps, largest_first)
    environment.globals |= {each.__name__: each for each in helpers}
    environment.globals |= {"styles": STYLES, "coverage": coverage, "showing": showing}
    return environment


def _bounded(value: object) -> object:
    if isinstance(value, float):
        return Markup(f"{value:.3f}".rstrip("0").rstrip("."))  # a coordinate; figures for people go through a filter
    return filters.clipped(value, MAX_TEXT) if isinstance(value, str) and not isinstance(value, Markup) else value
