"""The agent: two tools over the order store, and a typed answer."""

from orders import Order, Orders
from pydantic import BaseModel

from longrein import Agent, Context, Limits, Model, ToolError, tool

APPROVAL_ABOVE_CENTS = 10_000
INSTRUCTIONS = (
    "You handle a shop's refund requests. Look at the order, refund what is fair in a single refund, "
    "and report what was really paid back."
)


class Outcome(BaseModel):
    refunded_cents: int
    message: str


@tool(idempotent=True)
def find_order(context: Context[Orders]) -> Order:
    """Look up the order that this request is about."""
    order = context.deps.find(context.context["order"])
    if order is None:
        raise ToolError("The order no longer exists. Refund nothing.")
    return order


# The store pays once for each key, so a call that a crash cut off may safely run again.
@tool(idempotent=True, approval=lambda cents: cents > APPROVAL_ABOVE_CENTS, approvers="finance")
def refund(cents: int, context: Context[Orders]) -> str:
    """Pay back part or all of the order. An order can be refunded only once."""
    if not context.deps.refund(context.context["order"], cents, context.idempotency_key):
        raise ToolError("Nothing was paid: the order has been refunded already, or that is more than was paid for it.")
    return f"Refunded {cents} cents."


def refund_agent(model: Model) -> Agent[Outcome]:
    return Agent(
        model,
        name="refunds",
        instructions=INSTRUCTIONS,
        tools=[find_order, refund],
        output_type=Outcome,
        limits=Limits(turns=8),
    )
