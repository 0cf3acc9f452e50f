"""The FastAPI application."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.routing import Match

from cumulant_service.http import openapi
from cumulant_service.http.gateway import Gateway, problem_response
from cumulant_service.http.problems import Problem
from cumulant_service.http.security import Guard
from cumulant_service.routes import jobs, models, operations, page, probes, results
from cumulant_service.service import Service


def describe_app() -> FastAPI:
    """The routes alone, which is enough for the OpenAPI document."""
    app = FastAPIOffline(
        title="Cumulant",
        version=version("cumulant"),
        summary="Proved bounds on log Z, and beliefs, for discrete graphical models",
        redoc_url=None,
        redirect_slashes=False,
        swagger_ui_parameters={"validatorUrl": None},
    )
    for module in (operations, models, jobs, results, probes, page):
        app.include_router(module.router)
    openapi.complete(app)
    return app


def create_app(service: Service, guard: Guard, serves_requests: bool) -> FastAPI:
    if serves_requests:
        app = describe_app()
    else:
        app = FastAPI(openapi_url=None, redirect_slashes=False)
        app.include_router(probes.router)
    app.state.service = service
    app.add_middleware(Gateway, guard, service.settings.root_path, operations.router.routes if serves_requests else [])
    app.exception_handler(HTTPException)(_no_such_route)
    app.exception_handler(RequestValidationError)(_bad_parameter)
    return app


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    if error.status_code != 405:
        return problem_response(Problem("not_found", "There is nothing at this path. See /docs for the API."))
    allowed = ", ".join(method for method in ("GET", "POST", "DELETE") if _answers(request, method))
    response = problem_response(Problem("method_not_allowed", f"This path takes only {allowed}."))
    response.headers["Allow"] = allowed
    return response


def _answers(request: Request, method: str) -> bool:
    scope = {key: request.scope[key] for key in ("type", "path", "root_path", "headers")} | {"method": method}
    return any(route.matches(scope)[0] == Match.FULL for route in request.app.routes)


async def _bad_parameter(request: Request, error: RequestValidationError) -> Response:
    faults = (f"{fault['loc'][-1]}: {fault['msg'][0].lower()}{fault['msg'][1:]}." for fault in error.errors())
    return problem_response(Problem("invalid_request", " ".join(faults)))
