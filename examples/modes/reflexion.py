"""Try, be judged, note a lesson, and try again. With no verification command, a critic judges."""

from stand_in import model, show

from longrein import Agent

chosen = model("Red and blue.", "FAIL: three colours were asked for.", "Red, yellow and blue.", "PASS")
run = Agent(chosen, mode="reflexion").run_sync("Name three colours")
for entry in run.transcript():
    print(f"{entry['role']}: {entry['content']}")
show(run)
