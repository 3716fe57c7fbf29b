"""Timelines, streams and rendering. Watching must not be able to hurt."""

import asyncio
import dataclasses
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Held, agent_for, sh, write

from longrein import ConfigError, Policy, RefusedError, Runtime
from longrein.cli.output import safe, visible
from longrein.cli.render import call_lines
from longrein.testing.provider import Reply, call


def test_the_timeline_says_what_happened_and_holds_no_content(work):
    finish = call("finish", summary="MARKER", verification="echo MARKER", open_questions=["MARKER"])
    script = write("MARKER.txt", "MARKER"), call("plan_tasks", tasks=["MARKER"]), sh("echo MARKER; false"), finish
    run, _ = work(*script)
    token = run.changeset.apply(run.changeset.hash, by="reviewer-1").undo_token
    events = run.events()
    text = json.dumps([dataclasses.asdict(event) for event in events])
    assert "MARKER" not in text and "the goal" not in text and token not in text
    finished = [(e.data["tool"], e.data["ok"]) for e in events if e.type == "tool_finished"]
    assert finished[:3] == [("write_file", True), ("plan_tasks", True), ("shell", False)]
    assert [e.data["by"] for e in events if e.type == "changes_applied"] == ["reviewer-1"]
    assert run.events(after=events[4].seq) == events[5:]


async def test_the_stream_has_live_text_here_and_stored_content_anywhere(model):
    held = Held(Reply("one two three", pace=0.01))
    agent = agent_for(model(held))

    async def watch(run):
        seen = []
        async for event in run.stream():
            seen.append(event)
            if event.type == "model_called":
                ready.append(run)
                if len(ready) == 2:
                    held.go.set()
        return seen

    ready = []
    async with Runtime(agents=[agent]) as runtime, Runtime() as other:
        run = await runtime.start(agent, "go")
        here, there = await asyncio.gather(watch(run), watch(await other.get(run.id)))
    assert [e.data["text"] for e in here if e.type == "text_delta"] == ["one", " two", " three"]
    assert [e for e in here if e.type != "text_delta"] == there
    assert there[-1].data["output"] == "one two three"
    assert [e.seq for e in here] == sorted(e.seq for e in here)
    assert [e async for e in run.stream(after=there[-2].seq)] == there[-1:]
    assert [e async for e in run.events()] == await run.events()


async def test_a_watcher_that_hangs_or_raises_costs_the_run_nothing(model):
    held = Held(Reply("word " * 6000))
    agent = agent_for(model(held))
    async with Runtime(agents=[agent]) as runtime:
        run = await runtime.start(agent, "go")
        hung, failed = run.stream(), run.stream()
        await anext(hung), await anext(failed)
        with pytest.raises(ZeroDivisionError):
            await failed.athrow(ZeroDivisionError())
        held.go.set()
        assert (await run.wait()).status == "done"
        late = [event async for event in hung]
    assert late[-1].type == "run_ended"
    assert 0 < sum(event.type == "text_delta" for event in late) < 6000


KEYS = st.sampled_from(["path", "command", "verification", "question", "other"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)


@given(st.sampled_from(["shell", "finish", "read_file", "ask_user", "unknown", ""]), VALUES)
def test_any_call_renders_as_lines(name, arguments):
    lines = call_lines(name, arguments)
    assert 1 <= len(lines) <= 6 and all(isinstance(line, str) and "\n" not in line for line in lines)


def test_a_verification_is_rendered_only_when_there_is_one():
    assert call_lines("finish", {"verification": "make test"}) == ["finish", "verify with: make test"]
    assert call_lines("finish", {"verification": {"command": "make test"}}) == ["finish", "verify with: make test"]
    assert call_lines("finish", {"summary": "s"}) == ["finish"]


@given(st.text(alphabet="\x1b[]0;2Jm\x07\x9b\r\x08\u202e\0a\n"))
def test_no_control_character_survives_for_the_terminal(text):
    assert not set(safe(text) + visible(text)) & set("\x1b\x07\x9b\r\x08\u202e\0")


async def test_a_watcher_hears_that_its_runtime_has_closed(model):
    agent = agent_for(model("ok", Held()))
    async with Runtime(agents=[agent]) as runtime:
        ended = await runtime.start(agent, "go")
        slow = ended.stream()
        await anext(slow)
        await ended.wait()
        cut_off = (await runtime.start(agent, "go")).stream()
        await anext(cut_off)
    assert [event async for event in slow][-1].type == "run_ended"
    with pytest.raises(RefusedError, match="closed"):
        [event async for event in cut_off]


async def test_a_watcher_hears_that_the_driver_has_failed(model):
    held, broken = Held(call("anything")), []
    agent = agent_for(model(held))
    async with Runtime(agents=[agent], policy=lambda: None if broken else Policy()) as runtime:
        run = await runtime.start(agent, "go")
        with pytest.raises(ConfigError, match="Policy"):
            async for event in run.stream():
                if event.type == "model_called":
                    broken.append(True)
                    held.go.set()
