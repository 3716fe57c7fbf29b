"""Profiles, settings, retries, timers and fallbacks."""

import json
import re
import ssl
import time
from email.utils import formatdate

import pytest
import trustme
from billing import PRICE
from support import agent_for, fill

from longrein import Agent, ConfigError, Limits, Model, Runtime
from longrein.models.providers import resolve
from longrein.testing.provider import Raw, Reply, call

JSON = {"Content-Type": "application/json"}


def echo(text: str) -> str:
    return text


def sse(*events, end=b"data: [DONE]\n\n"):
    return Raw(b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events) + end)


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def with_settings(provider, name="openai-chat:mock", **settings):
    return Agent(Model(name, base_url=provider.url, **settings), tools=[echo, "ask_user"])


@pytest.mark.parametrize(
    ("name", "variables", "wire", "url"),
    [
        ("openai", {}, "responses", "https://api.openai.com/v1"),
        ("openai", {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1/"}, "chat", "http://127.0.0.1:1/v1"),
        ("anthropic", {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}, "messages", "http://127.0.0.1:1"),
        ("azure", {"AZURE_OPENAI_ENDPOINT": "https://r.example/"}, "chat", "https://r.example/openai/v1"),
        ("ollama", {"OLLAMA_HOST": "box.example"}, "chat", "http://box.example:11434/v1"),
        ("ollama", {"OLLAMA_HOST": "127.0.0.1:5"}, "chat", "http://127.0.0.1:5/v1"),
    ],
)
def test_where_a_name_leads(monkeypatch, name, variables, wire, url):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    endpoint = resolve(Model(f"{name}:x:y", api_key="k"))
    assert (endpoint.profile.wire, endpoint.base_url, endpoint.name) == (wire, url, "x:y")


@pytest.mark.parametrize(
    "name", ["anthropic", "azure", "deepseek", "gemini", "groq", "llamacpp", "mistral", "ollama", "openrouter", "vllm"]
)
def test_each_preset_completes_a_call_with_its_own_key_alone(model, monkeypatch, name):
    monkeypatch.setenv("OPENAI_API_KEY", "not-this-one")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY" if name == "azure" else f"{name.upper()}_API_KEY", "its-own")
    provider = model(call("echo", text="x"), "ok")
    assert agent_for(provider, name, tools=[echo]).run_sync("go").output == "ok"
    assert provider.headers[0].get("api-key" if name == "azure" else "authorization").endswith("its-own")
    assert "not-this-one" not in str(provider.headers)
    if name != "anthropic":
        assert provider.requests[1]["messages"][2]["content"] == (
            "" if name in ("deepseek", "mistral", "ollama") else None
        )


def test_mistrals_ids_and_roles(model):
    provider = model(call("ask_user", question="?"), "ok")
    with_settings(provider, "mistral:m").run_sync("go").reply("yes")
    messages = provider.requests[1]["messages"]
    assert [m["role"] for m in messages] == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert re.fullmatch("[A-Za-z0-9]{9}", messages[3]["tool_call_id"]) and "stream_options" not in provider.requests[1]


def test_a_thought_signature_goes_back_on_its_call_and_a_foreign_call_gets_a_stand_in(model):
    signed = {"google": {"thought_signature": "SIG"}}
    opening = delta(tool_calls=[{"id": "1", "function": {"name": "echo", "arguments": '{"text":"a"}'}}])
    provider = model(
        call("echo", text="x"), Raw(b"", 401), sse(opening, delta(tool_calls=[{"extra_content": signed}])), "ok"
    )
    Agent(
        "deepseek:m", base_url=provider.url, fallback=[Model("gemini:m", base_url=provider.url)], tools=[echo]
    ).run_sync("go")
    assert provider.requests[1]["messages"][2]["reasoning_content"] == ""
    foreign, own = (
        m["tool_calls"][0]["extra_content"] for m in provider.requests[3]["messages"] if m.get("tool_calls")
    )
    assert own == signed and "skip" in foreign["google"]["thought_signature"]


def test_reasoning_details_go_back_whole(model):
    pieces = [
        {"type": "reasoning.text", "index": 0, **more} for more in ({"text": "a"}, {"text": "b"}, {"signature": "S"})
    ]
    made = delta(tool_calls=[{"id": "1", "function": {"name": "echo", "arguments": '{"text":"a"}'}}])
    provider = model(sse(*(delta(reasoning_details=[piece]) for piece in pieces), made), "ok")
    with_settings(provider, "openrouter:anthropic/m").run_sync("go")
    assert provider.requests[1]["messages"][2]["reasoning_details"] == [pieces[0] | {"text": "ab", "signature": "S"}]
    assert "cache_control" in provider.requests[1]


def test_settings_from_the_file_reach_the_request_and_no_secret_the_journal(cli, model, home, monkeypatch, wire):
    provider = model(Raw(b"bad token header-secret-value", 401), "ok")
    monkeypatch.setenv("GATEWAY", "header-secret-value")
    table = f"""model = "{wire}:m"
[models."{wire}:m"]
base_url = "{provider.url}"
temperature = 0.5
reasoning_effort = "low"
headers = {{ X-Gateway-Token = "${{GATEWAY}}" }}
body = {{ metadata = {{ user_id = "u" }} }}
"""
    fill(home, {"longrein.toml": table})
    cli("run", "go", code=1)
    cli("resume")
    request = provider.requests[1]
    assert (request["temperature"], request["metadata"], provider.headers[1]["x-gateway-token"]) == (
        0.5,
        {"user_id": "u"},
        "header-secret-value",
    )
    assert b'effort":"low"' in provider.bodies[1] and b"header-secret" not in (home / "longrein.db").read_bytes()
    assert provider.headers[1].get("anthropic-version") == ("2023-06-01" if wire == "anthropic" else None)
    monkeypatch.delenv("GATEWAY")
    assert "${GATEWAY}" in cli("run", "go", code=2).err


def test_anthropics_cache_is_on_by_default(model):
    provider = model(then="ok")
    for cache in True, False:
        with_settings(provider, "anthropic:m", cache=cache).run_sync("go")
    assert [body.count(b"cache_control") for body in provider.bodies] == [2, 0]


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"body": {"max_tokens": 1}}, "max_output"),
        ({"headers": {"X": "a\r\nb: c"}}, "header"),
        ({"proxy": "socks5://u:hunter2@h"}, "proxy"),
        ({"ca_file": "missing.pem"}, "missing.pem"),
        ({"reasoning_effort": "lots"}, "reasoning_effort"),
        ({"key_variable": "UNSET_KEY"}, "UNSET_KEY"),
    ],
)
def test_a_bad_setting_is_refused_by_name(model, settings, says):
    with pytest.raises(ConfigError, match=says) as refusal:
        with_settings(model(), **settings).run_sync("go")
    assert "hunter2" not in str(refusal.value)


def test_a_proxy_is_used(model):
    proxy, behind = model("ok"), model()
    assert with_settings(behind, proxy=proxy.url.removesuffix("/v1")).run_sync("go").output == "ok"
    assert (proxy.paths, behind.paths) == ([f"{behind.url}/chat/completions"], [])


def test_a_private_certificate_needs_its_authority(model, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    provider = model("ok", tls=tls)
    assert "ca_file" in with_settings(provider).run_sync("go").error.message
    assert with_settings(provider, ca_file=str(tmp_path / "ca.pem")).run_sync("go").output == "ok"


@pytest.mark.parametrize("header", [{"Retry-After": "1"}, {"retry-after-ms": "1000"}, "date"])
def test_a_call_is_never_retried_early(model, header):
    due = []

    def busy(request):
        due.append(int(time.time()) + 2 if header == "date" else time.time() + 1)
        return Raw(b"{}", 429, {"Retry-After": formatdate(due[0], usegmt=True)} if header == "date" else header)

    assert agent_for(model(busy, lambda request: str(time.time() >= due[0]))).run_sync("go").output == "True"


async def test_a_long_wait_fails_over_or_parks(model):
    later = Raw(b"{}", 429, {"Retry-After": "7200"})
    first, second = model(later, later), model("from the second", Raw(b"", 401))
    agent = agent_for(first, fallback=[Model("anthropic:m", base_url=second.url)])
    assert (await agent.run("go")).output == "from the second"
    async with Runtime() as runtime:
        run = await runtime.start(agent, "go", drive="client")
        assert (await run.step()).status == "waiting"
        await (await (await run.pause()).resume()).step()
        assert (run.status, len(first.requests), len(second.requests)) == ("waiting", 2, 2)


def test_attempts_are_bounded_and_a_resume_begins_with_the_first_model(model):
    first, second = model(Raw(b"", 500), Raw(b"", 500), "ok"), model(Raw(b"", 503, {"x-should-retry": "false"}))
    models = [Model("openai-chat:m", base_url=provider.url, attempts=2, price=PRICE) for provider in (first, second)]
    run = Agent(models[0], fallback=models[1:]).run_sync("go")
    assert (run.error.code, [entry.state for entry in run.ledger()]) == ("provider", ["released"] * 3)
    assert run.resume().output == "ok"


def test_a_fallback_without_a_price_is_refused_under_a_money_limit(model):
    with pytest.raises(ConfigError, match='"vllm:q"'):
        agent_for(
            model(), price=PRICE, fallback=[Model("vllm:q", base_url=model().url)], limits=Limits(cost=1)
        ).run_sync("go")


@pytest.mark.parametrize(
    ("wire", "error"),
    [
        ("openai-chat", {"error": {"code": 502, "message": "busy"}}),
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}),
        ("openai-responses", {"type": "response.failed", "response": {"error": {"code": "server_error"}}}),
        ("openai-responses", {"type": "error", "code": "rate_limit_exceeded", "message": "busy"}),
    ],
)
async def test_an_error_inside_a_stream_resets_viewers_and_is_retried(model, wire, error):
    partial = {
        "openai-chat": delta(content="partial"),
        "anthropic": {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "partial"}},
        "openai-responses": {"type": "response.output_text.delta", "delta": "partial"},
    }
    agent = agent_for(model(Raw([0.3, sse(partial[wire], error).body]), "whole"), wire)
    async with Runtime() as runtime:
        run = await runtime.start(agent, "go")
        live = [event.data.get("text", "reset") async for event in run.stream() if event.type.startswith("text_")]
    assert (live, run.output) == (["partial", "reset", "whole"], "whole")


def test_an_invalid_prompt_inside_a_stream_is_final(model):
    failed = sse({"type": "response.failed", "response": {"error": {"code": "invalid_prompt", "message": "No."}}})
    assert "No." in agent_for(model(failed), "openai-responses").run_sync("go").error.message


@pytest.mark.parametrize(
    ("wire", "fault"),
    [
        ("groq", Raw(b'{"error":{"code":"tool_use_failed"}}', 400, JSON)),
        ("anthropic", Reply(calls=call("echo", text="x").calls, finish="schema_enforcement_failed")),
    ],
)
def test_a_malformed_call_is_asked_for_again_with_feedback(model, wire, fault):
    provider = model(fault, "ok")
    run = agent_for(provider, wire, tools=[echo]).run_sync("go")
    assert (run.output, run.usage.tool_calls) == ("ok", 0) and b"malformed" in provider.bodies[1]


ANSWER, TICKS = sse(delta(content="ok")).body, [b": tick\n\n", 0.05]


@pytest.mark.parametrize(
    ("body", "timers", "says"),
    [
        ([b": hello\n\n", 30], {"idle_seconds": 0.3}, "idle_seconds"),
        (TICKS * 600, {"progress_seconds": 0.3}, "progress_seconds"),
        ([sse(delta(content=""), end=b"").body, 0.05] * 600, {"progress_seconds": 0.3}, "progress_seconds"),
        ([sse(delta(content="x"), end=b"").body, 0.05] * 600, {"total_seconds": 0.3}, "total_seconds"),
        ([*TICKS * 40, ANSWER], {"idle_seconds": 1.5}, None),
        ([ANSWER, 300], {}, None),
    ],
)
def test_the_three_timers_are_separate(model, body, timers, says):
    run = with_settings(model(Raw(body)), attempts=1, **timers).run_sync("go")
    assert says in run.error.message if says else run.output == "ok"


def test_a_reply_past_the_stated_size_is_refused(model):
    assert "64 MiB" in agent_for(model(Raw([b"data: ", *[b"x" * 2**20] * 70]))).run_sync("go").error.message


@pytest.mark.parametrize(
    ("wire", "body"),
    [
        ("openai-chat", {"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}),
        ("anthropic", {"type": "message", "content": [{"type": "text", "text": "ok"}], "stop_reason": "end_turn"}),
        ("openai-responses", {"object": "response", "output": [{"type": "message", "content": [{"text": "ok"}]}]}),
    ],
)
def test_a_server_that_does_not_stream(model, wire, body):
    provider = model(Raw(json.dumps(body, indent=1).encode(), 200, JSON))
    assert agent_for(provider, wire).run_sync("go").output == "ok"


def test_a_wrong_key_names_the_provider_and_the_setting(model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-wrong-key")
    provider = model(Raw(b'{"type":"error","error":{"message":"invalid key sk-ant-wrong-key"}}', 401, JSON), "ok")
    run = agent_for(provider, "anthropic").run_sync("go")
    assert "anthropic:mock" in run.error.message and "ANTHROPIC_API_KEY" in run.error.message
    assert "sk-ant-wrong" not in run.error.message and run.resume().output == "ok"
