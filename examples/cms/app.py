"""A small site whose editors ask an agent for changes. See README.md."""

import json
import os
import shutil
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader
from stand_in import scripted_model

from longrein import Agent, Documents
from longrein.server import create_app

HERE = Path(__file__).parent
Document = dict[str, Any]
templates = Environment(loader=FileSystemLoader(HERE / "templates"), autoescape=True)


def render(id: str, document: Document, documents: Mapping[str, Document]) -> str:
    """For visitors, and for the preview of a staged document."""
    template = templates.get_template(f"{id.partition('/')[0]}.html")
    return template.render(id=id, document=document, documents=documents)


def links_lead_somewhere(id: str, document: Document, documents: Mapping[str, Document]) -> Iterator[str]:
    for place, section in enumerate(document.get("sections", ())):
        link = section.get("link")
        if link and (link not in documents or documents[link].get("private")):
            yield f'sections.{place}.link: there is no public document "{link}".'


def public(content: Path) -> dict[str, Document]:
    found = {f"{path.parent.name}/{path.stem}": json.loads(path.read_bytes()) for path in content.glob("*/*.json")}
    return {id: document for id, document in found.items() if document.get("published") and not document.get("private")}


def site() -> FastAPI:
    data = Path(os.environ.get("CMS_DATA", "cms-data"))
    content = data / "content"
    if not content.exists():
        shutil.copytree(HERE / "content", content)
    agent = Agent(
        os.environ.get("LONGREIN_MODEL") or scripted_model(),
        instructions="You edit the site of a neighbourhood tool library. Write short, friendly British English.",
        documents=Documents(content, HERE / "schemas", validators=[links_lead_somewhere], render=render),
    )
    longrein = create_app(agents=[agent], database=data / "longrein.db")

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with longrein.router.lifespan_context(longrein):
            yield

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.mount("/agent", longrein)

    @app.get("/{kind}/{name}")
    def page(kind: str, name: str) -> HTMLResponse:
        id, documents = f"{kind}/{name}", public(content)
        if id not in documents:
            raise HTTPException(404)
        return HTMLResponse(render(id, documents[id], documents))

    @app.get("/")
    def front_page() -> HTMLResponse:
        return page("pages", "home")

    return app
