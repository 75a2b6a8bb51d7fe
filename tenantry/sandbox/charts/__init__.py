"""A Helm repository of stand-ins. They have real charts' names, and only the shape that matters here."""

import io
import tarfile
from pathlib import Path

import yaml
from aiohttp import web

_CHARTS = {
    path.parent: yaml.safe_load(path.read_text()) for path in Path(__file__).parent.glob("*/Chart.yaml")
}


def add_routes(app: web.Application) -> None:
    async def index(_: web.Request) -> web.Response:
        entries = {each["name"]: [{**each, "urls": [f"{each['name']}.tgz"]}] for each in _CHARTS.values()}
        return web.Response(text=yaml.safe_dump({"apiVersion": "v1", "entries": entries}))

    async def chart(request: web.Request) -> web.Response:
        for folder in _CHARTS:
            if folder.name == request.match_info["name"]:
                with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
                    archive.add(folder, folder.name)
                return web.Response(body=packed.getvalue())
        raise web.HTTPNotFound

    app.router.add_get("/charts/index.yaml", index)
    app.router.add_get("/charts/{name}.tgz", chart)
