"""Plan, build and verify. Nothing can be edited until a person has approved the plan."""

from stand_in import model, project, show

from longrein import Agent, PlanExec
from longrein.testing import call

SCRIPT = [
    call("read_file", path="greet.py"),
    call("advance_phase", plan="Replace Helo with Hello in greet.py."),
    call("edit_file", path="greet.py", old="Helo", new="Hello"),
    call("advance_phase"),
    call("finish", summary="Fixed the typo."),
]

with project() as folder:
    agent = Agent(model(*SCRIPT), workspace=folder, mode="plan_exec", plan_exec=PlanExec(approve_plan=True))
    run = agent.run_sync("Fix the typo in greet.py")
    for approval in run.approvals:
        print("Approving the plan:", approval.arguments.get("plan"))
        run.approve(approval.id, by="you")
    show(run)
