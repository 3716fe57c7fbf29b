"""A scripted model. Whatever it is asked, it announces Sunday opening."""

from datetime import date
from typing import Any

from longrein.testing import Reply, ScriptedModel, call

HOURS = "Sunday, 10:00 to 13:00"
NEWS = {"title": "Now open on Sundays", "date": str(date.today()), "text": "You can now borrow tools on Sundays too."}
SCRIPT = [
    call("list_documents"),
    call("read_document", id="pages/visit"),
    call("insert_item", id="pages/visit", field="sections.0.items", value=HOURS),
    call("create_document", kind="news", slug="open-on-sundays", document=NEWS),
    call("check_changes"),
    call("finish", summary="(Scripted model.) I added Sunday to the opening hours, and wrote a news item about it."),
]


def turn(request: dict[str, Any]) -> Reply | str:
    if not request.get("tools"):
        return "Sunday opening (scripted)"
    return SCRIPT[sum(message["role"] == "assistant" for message in request["messages"]) % len(SCRIPT)]


def scripted_model() -> ScriptedModel:
    print("The model is scripted, and gives the same answer to any request. Set LONGREIN_MODEL to use a real one.")
    return ScriptedModel(then=turn)
