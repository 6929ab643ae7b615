"""The pages for people: the playground, and Swagger UI at /docs. Neither loads anything from another host."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from letterpress.service.http.middleware import DOCS_FILES, PLAYGROUND_FILES

PLAYGROUND = Path(__file__).parents[1] / "playground"
ASK_AGAIN = {"cache-control": "no-cache"}  # or a browser would mix the files of two releases
PAGE_POLICY = {"content-security-policy": "default-src 'self'"}


class FreshFiles(StaticFiles):
    def file_response(self, *arguments: Any, **keywords: Any) -> Response:
        response = super().file_response(*arguments, **keywords)
        response.headers.update(ASK_AGAIN)
        return response


def add_pages(app: FastAPI) -> None:
    """Their links are relative, so that they also load behind a proxy's prefix."""
    app.mount(PLAYGROUND_FILES.rstrip("/"), FreshFiles(directory=PLAYGROUND))
    app.mount(DOCS_FILES.rstrip("/"), FreshFiles(packages=[("fastapi_offline", "static")]))

    @app.get("/", include_in_schema=False)
    async def playground() -> Response:
        return FileResponse(PLAYGROUND / "index.html", headers=PAGE_POLICY | ASK_AGAIN)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return get_swagger_ui_html(
            title="Letterpress API",
            openapi_url=f".{app.openapi_url}",
            swagger_js_url=f".{DOCS_FILES}swagger-ui-bundle.js",
            swagger_css_url=f".{DOCS_FILES}swagger-ui.css",
            swagger_favicon_url=f".{PLAYGROUND_FILES}icon.svg",
        )
