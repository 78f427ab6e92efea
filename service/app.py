"""The FastAPI application."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline

from tilegate.store.request import JobOptions

from . import problems
from .context import Context
from .routes import health, jobs


def create_app(context: Context) -> FastAPI:
    app = _routes()
    app.state.context = context
    return app


def specification() -> dict[str, Any]:
    """The OpenAPI document, which needs no store."""
    return _routes().openapi()


def _routes() -> FastAPI:
    app = FastAPIOffline(
        title="tilegate",
        version=version("tilegate"),
        summary="Compile a graph for an NPU, check every pass, and keep the reports.",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # or the page would send the spec's address to a third party
        generate_unique_id_function=lambda route: route.name,
    )
    problems.install(app)
    app.include_router(jobs.router)
    app.include_router(health.router)
    app.add_api_route("/", lambda: RedirectResponse("docs"), include_in_schema=False)
    # FastAPI cannot find the models that routes name only by reference.
    for model in (JobOptions, problems.Problem):
        app.openapi()["components"]["schemas"][model.__name__] = model.model_json_schema()
    return app
