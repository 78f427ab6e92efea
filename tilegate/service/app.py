"""The FastAPI application."""

from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline
from pydantic.json_schema import models_json_schema

from tilegate.store.jobs.request import JobOptions, JobSpec

from . import access, problems
from .context import Context
from .dashboard.mounting import mount
from .head import HeadAsGet
from .limits import BodyLimit
from .metrics import Timing
from .prefix import PathPrefix
from .routes import batches, blobs, campaigns, gate, health, history, jobs, lab, listings, reproducers, submissions

ANY_ROUTE = problems.documented(
    {
        400: "The body is malformed.",
        413: "The body is too large.",
        422: "A parameter or part is invalid.",
        503: "The database or the blob store is unavailable.",
    }
)


def create_app(context: Context) -> FastAPI:
    app = _routes()
    app.state.context = context
    return app


def specification() -> dict[str, Any]:
    """Build the OpenAPI document, which needs no store."""
    return _routes().openapi()


def _routes() -> FastAPI:
    app = FastAPIOffline(
        title="tilegate",
        version=version("tilegate"),
        summary="Compile a graph for an NPU, check every pass, and keep the reports.",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # or the page would send the spec's address to a third party
        generate_unique_id_function=lambda route: route.name,
        dependencies=[Depends(access.same_site)],
    )
    problems.install(app)
    app.add_middleware(BodyLimit)
    app.add_middleware(Timing)
    app.add_middleware(HeadAsGet)
    app.add_middleware(PathPrefix)
    for resource in (submissions, jobs, reproducers, batches, campaigns, blobs, listings, history, gate, lab):
        app.include_router(resource.router, responses=access.REFUSALS | ANY_ROUTE)
    app.include_router(health.router)
    mount(app)
    # FastAPI cannot find the models that routes name only by reference.
    _, named = models_json_schema(
        [(model, "validation") for model in (JobOptions, JobSpec, problems.Problem)],
        ref_template="#/components/schemas/{model}",
    )
    app.openapi()["components"]["schemas"] |= named["$defs"]
    return app
