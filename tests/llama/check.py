"""`make llama`: each wire completes a tool call against a real llama.cpp server on loopback.

LLAMA_SERVER names a llama-server binary and LLAMA_MODEL a .gguf file that takes ChatML prompts.
Whichever is not named is installed into build/llama, once.
"""

import http.client
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from longrein import Agent, Limits, Model

HERE = Path(__file__).resolve().parent
FOLDER = HERE.parents[1] / "build" / "llama"
HOST = "127.0.0.1"
STARTUP_SECONDS = 120

# No number or city is in the template's examples, so the model can learn a city only from the tool's result.
CASES = [("openai-chat", "17", "Lisbon"), ("openai-responses", "384", "Berlin"), ("anthropic", "45", "Dublin")]


def set_up(*command: str | Path) -> None:
    print(*command, flush=True)
    if code := subprocess.run(command).returncode:
        sys.exit(f"Setting up failed: {Path(command[0]).name} ended with code {code}.")


def server_binary() -> Path:
    if named := os.environ.get("LLAMA_SERVER"):
        return Path(shutil.which(named) or sys.exit(f"LLAMA_SERVER names {named}, which is not a program."))
    prefix = FOLDER / "server"
    binary = prefix / "bin" / "llama-server"
    if not binary.exists():
        if not shutil.which("micromamba"):
            sys.exit("micromamba is needed to install llama.cpp. Install it, or set LLAMA_SERVER to a llama-server.")
        set_up("micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", "llama.cpp=*=cpu*")
    return binary


def model_file() -> Path:
    if named := os.environ.get("LLAMA_MODEL"):
        return Path(named) if os.path.isfile(named) else sys.exit(f"LLAMA_MODEL names {named}, which is not a file.")
    model, venv = FOLDER / "smollm2-135m-instruct.gguf", FOLDER / "converter"
    if not model.exists():
        set_up(sys.executable, "-m", "venv", venv)
        set_up(venv / "bin" / "pip", "install", "--quiet", "--requirement", HERE / "requirements.txt")
        set_up(venv / "bin" / "python", HERE / "convert.py", model)
    return model


def healthy(port: int) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@contextmanager
def serving(binary: Path, model: Path, log: Path) -> Iterator[str]:
    with socket.create_server((HOST, 0)) as spare:
        port = spare.getsockname()[1]
    command = [
        binary, "--model", model, "--host", HOST, "--port", str(port), "--ctx-size", "4096", "--parallel", "1",
        "--threads", "1", "--jinja", "--chat-template-file", HERE / "template.jinja", "--offline",
    ]  # fmt: skip
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + STARTUP_SECONDS
            while not healthy(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"llama-server did not start. See {log}.")
                time.sleep(0.2)
            yield f"http://{HOST}:{port}/v1"
        finally:
            server.kill()


def passes(url: str, provider: str, order: str, city: str) -> bool:
    asked: list[str] = []

    def find_order(number: str) -> str:
        """Look up where an order is."""
        asked.append(number)
        return city if number == order else "nowhere"

    # The placeholder keeps a real key in the environment from being sent. One attempt, so no retry hides a failure.
    model = Model(f"{provider}:local", base_url=url, api_key="none", temperature=0, max_output=64, attempts=1)
    agent = Agent(model, tools=[find_order], limits=Limits(turns=3, seconds=300))
    with tempfile.TemporaryDirectory() as folder:
        run = agent.run_sync(f"Where is order {order}?", database=Path(folder, "runs.db"))

    usage = run.usage
    expected = {
        f"one call of the tool, for order {order}": asked == [order],
        "the status done": run.status == "done",
        "two turns": usage.turns == 2,
        f"{city} in the answer": city in (run.output or ""),
        "token counts from the server": usage.input_tokens > 0 and usage.output_tokens > 0,
    }
    unmet = [what for what, met in expected.items() if not met]
    print(
        f"{'FAIL' if unmet else 'ok':4} {provider:16} calls={asked} status={run.status} answer={run.output!r} "
        f"tokens={usage.input_tokens}+{usage.output_tokens} cached={usage.cached_tokens}"
    )
    for what in unmet:
        print(f"     expected {what}")
    if run.error:
        print(f"     {run.error.message}")
    return not unmet


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    binary, model, log = server_binary(), model_file(), FOLDER / "server.log"
    subprocess.run([binary, "--version"])
    with serving(binary, model, log) as url:
        results = [passes(url, *case) for case in CASES]
    if not all(results):
        sys.exit(f"{results.count(False)} of {len(results)} wires failed. The server's log is {log}.")


if __name__ == "__main__":
    main()
