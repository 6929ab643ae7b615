"""The pages for people: the playground."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from letterpress.service.http.gateway import PLAYGROUND_FILES

PLAYGROUND = Path(__file__).parents[1] / "playground"
PAGE_POLICY = {"content-security-policy": "default-src 'self'"}


def add_pages(app: FastAPI) -> None:
    app.mount(PLAYGROUND_FILES.rstrip("/"), StaticFiles(directory=PLAYGROUND))

    @app.get("/", include_in_schema=False)
    async def playground() -> FileResponse:
        return FileResponse(PLAYGROUND / "index.html", headers=PAGE_POLICY)
