"""What agents remember for the caller. Not even an admin reaches another user's here."""

from fastapi import APIRouter

from longrein.hosting.memories import Memories
from longrein.server.access import Here, Id, Json, Who, page

router = APIRouter(tags=["memory"])


@router.get("/memory")
async def list_memory(here: Here, who: Who, query: str = "") -> Json:
    """All of it, newest first; or the entries with any of the query's words, best first."""
    return page(list(await Memories(here.runtime, who.name).find(query)))


@router.delete("/memory/{memory_id}", status_code=204)
async def delete_memory(here: Here, who: Who, memory_id: Id) -> None:
    await Memories(here.runtime, who.name).delete(memory_id)
