"""A planner hands intents to workers, whose edits become one change set."""

from stand_in import model, project, show

from longrein import Agent
from longrein.testing import Reply, call


def scripted(request: dict) -> Reply | str:
    last = request["messages"][-1]
    if any(tool["function"]["name"] == "add_intents" for tool in request["tools"]):
        planned = any(message["role"] == "tool" for message in request["messages"])
        return (
            "The typo is fixed and documented." if planned else call("add_intents", intents=["Fix it", "Document it"])
        )
    if last["role"] == "tool":
        return "Done."
    if last["content"].endswith("Fix it"):
        return call("edit_file", path="greet.py", old="Helo", new="Hello")
    return call("write_file", path="README.md", content="Call greet(name).\n")


chosen = model(then=scripted)
with project() as folder:
    show(Agent(chosen, workspace=folder, mode="team").run_sync("Fix the typo in greet.py, and add a README"))
