"""Plan every call in one turn, and answer in a second."""

from stand_in import model, show

from longrein import Agent
from longrein.testing import call


def find_order(number: str) -> dict[str, str]:
    """Look up an order. The result has its parcel's id as `parcel`."""
    return {"number": number, "parcel": f"P-{number}"}


def track(parcel: str) -> str:
    """Where a parcel is."""
    return f"{parcel} is in Lisbon."


PLAN = [
    {"tool": "find_order", "arguments": {"number": "17"}},
    {"tool": "track", "arguments": {"parcel": "${E1.parcel}"}},
]

chosen = model(call("run_plan", steps=PLAN), "Order 17 is in Lisbon.")
show(Agent(chosen, tools=[find_order, track], mode="rewoo").run_sync("Where is order 17?"))
