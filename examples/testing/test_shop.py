"""Run these with: pytest examples/testing"""

from dataclasses import replace

import pytest
import shop

from longrein import RefusedError
from longrein.testing import ScriptedModel, call, crash_at


def test_a_lost_order_is_refunded():
    model = ScriptedModel(call("find_order", number="17"), call("refund", number="17"), "It is refunded.")
    refunds = []

    run = replace(shop.agent, model=model).run_sync("Order 17 never came", deps=lambda: refunds)

    assert (run.status, run.output, refunds) == ("done", "It is refunded.", ["17"])
    assert '"state":"lost"' in model.requests[1]["messages"][-1]["content"]


def test_a_crash_does_not_refund_twice():
    model = ScriptedModel(call("refund", number="17"), "I will check whether that went through.")
    agent, refunds = replace(shop.agent, model=model), []

    with crash_at("refund"):
        agent.run_sync("Refund order 17", run_id="order-17", deps=lambda: refunds)
    run = agent.run_sync("Refund order 17", run_id="order-17", deps=lambda: refunds)

    assert (run.status, refunds) == ("done", ["17"])
    assert "its outcome is unknown" in model.requests[-1]["messages"][-1]["content"]


def test_the_real_model_is_out_of_reach():
    with pytest.raises(RefusedError, match="real models are forbidden"):
        shop.agent.run_sync("Refund order 17")
