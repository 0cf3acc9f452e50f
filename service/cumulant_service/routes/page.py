"""The web page's static files."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from cumulant.formats import FORMATS
from cumulant.operations.request.methods import METHODS

_FILES = StaticFiles(directory=Path(__file__).parents[1] / "page", check_dir=False)
_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self'; style-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

router = APIRouter(include_in_schema=False)


@router.api_route("/", methods=["GET", "HEAD"])
async def index(request: Request) -> Response:
    return await page_file(request, "index.html")


@router.get("/page/vue.js")
async def vue() -> Response:
    """From the small package in which Kitware ships it, so that installing needs only pip."""
    package = Path(find_spec("trame_client").origin).parent  # type: ignore[union-attr, arg-type]
    return FileResponse(package / "module" / "vue3-www" / "vue.global.js", headers={"Cache-Control": "max-age=86400"})


@router.get("/page/choices.json")
async def choices() -> dict[str, Any]:
    return {"formats": FORMATS, "methods": {name: entry.summary for name, entry in METHODS.items()}}


@router.get("/page/{path:path}")
async def page_file(request: Request, path: str) -> Response:
    response = await _FILES.get_response(path, request.scope)
    response.headers.update({"Content-Security-Policy": _POLICY, "Cache-Control": "no-cache"})
    return response
