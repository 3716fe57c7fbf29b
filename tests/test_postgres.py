"""What only PostgreSQL has: many processes without a dispatcher, live text between them, and lost connections."""

import asyncio
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

from services import PASSWORD, free_port
from support import Held, agent_for, results, write

from longrein import Runtime, config
from longrein.testing.provider import Reply, call

APPLICATION = """
import sys
from longrein import Agent

Agent("openai-chat:mock", base_url=sys.argv[1], workspace=".").run_sync("go", run_id="r")
"""


async def test_a_process_takes_over_a_dead_ones_run_with_its_staged_files(postgres, cli, model, folder):
    held = Held()
    provider = model(write("b", "staged"), held, call("read_file", path="b"), "ok")
    process = cli.spawn(provider.url, prefix=[sys.executable, "-c", APPLICATION])
    await asyncio.to_thread(held.reached.wait, 60)
    async with Runtime(postgres, agents=[agent_for(provider, workspace=folder)]) as runtime:
        run = await runtime.get("r")
        assert not run.crashed
        process.kill()
        assert [event async for event in run.stream()][-1].data["status"] == "awaiting_review"
    held.go.set()
    assert "staged" in results(provider)[-1]


async def test_live_text_and_commands_pass_between_processes(postgres, model):
    held, never = Held(Reply("one two three four", [("wait", {"seconds": 0})], pace=0.2)), Held()
    async with Runtime(postgres) as driver, Runtime(postgres) as other:
        run = await driver.start(agent_for(model(held, never), tools=["wait"]), "go")
        watched, text = await other.get(run.id), ""
        async for event in watched.stream():
            held.go.set()
            text += event.data["text"] if event.type == "text_delta" else ""
            if event.type == "tool_finished":
                await watched.cancel()
        assert text.startswith("one ") and (await run.wait()).status == "cancelled"
    never.go.set()


class Cutting:
    """A proxy that passes a commit on, and then drops the connection in place of the answer."""

    def __init__(self, port):
        self.listener, self.target, self.armed, self.cuts = socket.create_server(("127.0.0.1", 0)), port, False, 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while client := self.listener.accept()[0]:
                server, doomed = socket.create_connection(("127.0.0.1", self.target)), []
                for ends in (client, server), (server, client):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass, args=(*ends, doomed), daemon=True).start()

    def _pass(self, source, sink, doomed):
        with suppress(OSError), source:
            while (data := source.recv(65536)) and not doomed:
                if self.armed and data.endswith(b"COMMIT\0"):
                    self.armed, self.cuts = False, self.cuts + 1
                    doomed.append(True)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


def test_a_commit_whose_answer_is_lost_is_not_made_twice(postgres, postgres_server, model):
    proxy, calls = Cutting(postgres_server.port), []

    def pay() -> str:
        calls.append(1)
        proxy.armed = True
        return "paid"

    provider = model(call("pay"), "ok")
    with proxy.listener:
        url = postgres.replace(str(postgres_server.port), str(proxy.listener.getsockname()[1]), 1)
        run = agent_for(provider, tools=[pay]).run_sync("go", database=url)
    assert (run.status, proxy.cuts, calls, results(provider)) == ("done", 1, [1], ["paid"])


def test_an_unreachable_or_misnamed_database_is_explained_without_its_password(
    postgres, postgres_server, cli, monkeypatch
):
    urls = {
        postgres.replace(str(postgres_server.port), str(free_port()), 1): (1, "cannot be reached"),
        postgres.replace(PASSWORD, f"{PASSWORD}-wrong"): (1, "authentication failed"),
        postgres.replace(PASSWORD, f"{PASSWORD}@/{PASSWORD}"): (2, "percent-encoded"),
    }
    for url, (code, says) in urls.items():
        monkeypatch.setenv("LONGREIN_DATABASE", url)
        error = cli("runs", code=code).err
        assert says in error and PASSWORD not in error


def test_a_journal_is_copied_verified_and_carried_on(postgres, cli, model, monkeypatch, folder):
    monkeypatch.delenv("LONGREIN_DATABASE")
    provider = model(write("b", "x\0"), call("ask_user", question="More?"), "ok", "next")
    run = cli.json("run", "go", *cli.flags(provider), code=3)
    assert cli.json("copy", postgres)["rows"]["runs"] == 1 and "not empty" in cli("copy", postgres, code=1).err
    monkeypatch.setenv("LONGREIN_DATABASE", postgres)
    assert cli.json("show") == run
    cli("apply", "--hash", cli.json("reply", "No")["changeset"]["hash"])
    assert (folder / "b").read_bytes() == b"x\0" and "pg_dump" in cli("backup", "file", code=2).err
    cli("undo")
    cli("discard")
    assert cli.json("run", "again", *cli.flags(provider))["output"] == "next"
    assert cli.json("prune", "--older-than", "0")["runs"] == 2


def test_the_deployments_configuration_loads():
    assert config.load(Path(__file__).parent.parent / "deploy" / "longrein.toml").file.temporal
