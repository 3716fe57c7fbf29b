"""The application under test: an agent that refunds orders."""

from longrein import Agent, Context, tool


@tool(read_only=True)
def find_order(number: str) -> dict[str, object]:
    """Look up an order."""
    return {"number": number, "total": 30, "state": "lost"}


def refund(context: Context[list[str]], number: str) -> str:
    """Pay an order's total back."""
    context.deps.append(number)
    return "Refunded."


agent = Agent("openai:gpt-6.1-sol", instructions="Refund lost orders.", tools=[find_order, refund])
