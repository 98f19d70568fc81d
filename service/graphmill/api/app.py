"""Puts the routes together."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from fastapi_swagger import patch_fastapi
from pydantic.json_schema import models_json_schema

from graphmill.api import (
    access,
    archives,
    catalog,
    changes,
    dashboard,
    graphs,
    jobs,
    openapi,
    operations,
    plans,
    problems,
    queries,
    submissions,
    views,
)
from graphmill.api.context import Service
from graphmill.api.derive import graph_router
from graphmill.api.requestlog import RequestLog
from graphmill.documents import JobRequest, Problem

ROUTERS = [
    dashboard.router,  # routes are tried in order, and one page asks for dozens of its files
    submissions.router,
    jobs.router,
    archives.router,
    plans.router,
    graphs.router,
    graph_router("graph", queries.router, views.router),
    graph_router("input", queries.router, views.router, changes.lineage_router),
    graph_router("result", queries.router, views.router, changes.lineage_router),
    changes.router,
    catalog.router,
    access.router,
    operations.router,
    openapi.router,
]


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the schemas of bodies that routes read or write by themselves."""
        if self.openapi_schema:
            return self.openapi_schema
        document = super().openapi()
        models = models_json_schema(
            [(JobRequest, "validation"), (Problem, "validation")], ref_template="#/components/schemas/{model}"
        )
        document["components"]["schemas"] = models[1]["$defs"] | document["components"]["schemas"]
        return document


def create_app(service: Service) -> FastAPI:
    app = _App(
        title="graphmill",
        summary="Optimizes, verifies, partitions and schedules computation graphs.",
        version=version("graphmill"),
        openapi_url=None,
        docs_url=None,
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
        redirect_slashes=False,
        responses=problems.responses(401, 403, 422, 503),
        generate_unique_id_function=lambda route: route.name,
    )
    app.openapi_url = openapi.PATH  # set late, so that FastAPI does not add its own route
    app.state.service = service
    problems.install(app)
    app.add_middleware(access.TokenlessGuard, service=service)
    app.add_middleware(access.NoStoreByDefault)
    app.add_middleware(RequestLog)
    # Swagger UI would otherwise send the document to its maker's validator.
    patch_fastapi(app, redirect_from_root_to_docs=False, swagger_ui_parameters={"validatorUrl": None})
    for router in ROUTERS:
        app.include_router(router)
    # FastAPI builds a route when a request first passes it, which would stall all running requests.
    list(iter_route_contexts(app.routes))
    return app
