"""`make mutants`: break each promise on purpose, in a temporary copy, and see a named test fail.

It fails if a mutant survives, if its line is no longer in the source, or if its test does not pass without it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).parent.parent
SWEEP = "test_sweep.py::test_a_kill_at_any_commit_breaks_no_promise[sqlite]"
MACHINE = "test_machine.py::test_no_order_of_commands_faults_and_crashes_breaks_a_promise"


class Mutant(NamedTuple):
    promise: int
    fault: str
    file: str
    right: str
    wrong: str
    test: str


MUTANTS = [
    Mutant(
        1,
        "a command drops the result that it overtakes",
        "journal/journal.py",
        "for record in new[:results]]",
        "for record in new[:0]]",
        MACHINE,
    ),
    Mutant(
        1,
        "a call that a crash cuts off is booked as free",
        "core/recovery.py",
        'ev.ModelFailed(kind="interrupted", ',
        'ev.ModelFailed(kind="interrupted", released=True, ',
        MACHINE,
    ),
    Mutant(
        2,
        "a cut-off call runs again",
        "core/decide.py",
        "if run.started and not run.started.idempotent:",
        "if False:",
        "test_crashes.py::test_a_cut_off_call_is_reported_and_never_repeated[sqlite]",
    ),
    Mutant(
        2,
        "a cut-off call is not announced",
        "core/recovery.py",
        'result(call, "interrupted", UNKNOWN + ',
        'result(call, "ok", "Done." + ',
        "test_crashes.py::test_a_cut_off_call_is_reported_and_never_repeated[sqlite]",
    ),
    Mutant(
        3,
        "children do not count against their parent's limit",
        "core/family.py",
        "shared = [above, *below(everyone, above.run)]",
        "shared = [own]",
        SWEEP,
    ),
    Mutant(
        3,
        "a reservation is not checked in its transaction",
        "journal/journal.py",
        "(room is not None and room < 0)",
        "False",
        "test_budgets.py::test_the_provider_never_bills_more_than_the_limit",
    ),
    Mutant(
        4,
        "apply takes any hash",
        "engine/review.py",
        "if hash != changes.hash:",
        "if False:",
        "test_changesets.py::test_apply_needs_the_reviewed_hash_and_happens_once",
    ),
    Mutant(
        4,
        "a cut-off apply is left half written",
        "engine/engine.py",
        "await self._finish_writes()",
        "pass",
        "test_crashes.py::test_a_cut_off_apply_is_taken_back_if_a_file_was_edited_before_recovery[sqlite]",
    ),
    Mutant(
        5,
        "a watcher that falls behind fails the run",
        "engine/live.py",
        "watcher.buffered.append(",
        "watcher.buffered.insert(len(watcher.buffered), ",  # on a full deque, this raises
        "test_watching.py::test_a_watcher_that_hangs_or_raises_costs_the_run_nothing",
    ),
]


def outcomes(copy, *tests):
    """Of each test that ran: passed, failure, error or skipped."""
    report = copy / "report.xml"
    report.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pytest", "-x", f"--junit-xml={report}", *(f"tests/{test}" for test in tests)]
    done = subprocess.run(command, cwd=copy, env=os.environ | {"PYTHONPATH": str(copy / "src")}, capture_output=True)
    cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
    return {case[0].tag if len(case) else "passed" for case in cases}, done.stdout.decode()


def verdict(copy, mutant):
    path = copy / "src/longrein" / mutant.file
    source = path.read_text()
    if source.count(mutant.right) != 1:
        return "NO LONGER APPLIES"
    path.write_text(source.replace(mutant.right, mutant.wrong))
    try:
        compile(path.read_text(), path, "exec")
        return "caught" if "failure" in outcomes(copy, mutant.test)[0] else "SURVIVED"
    finally:
        path.write_text(source)


def main():
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        for part in "src", "tests":
            shutil.copytree(ROOT / part, copy / part, ignore=shutil.ignore_patterns("node_modules", "__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        found, output = outcomes(copy, *dict.fromkeys(mutant.test for mutant in MUTANTS))
        if found != {"passed"}:
            sys.exit(f"{output}\nThese tests must pass before the code is broken.")
        verdicts = []
        for mutant in MUTANTS:
            verdicts.append(verdict(copy, mutant))
            print(f"Promise {mutant.promise}, {mutant.fault}: {verdicts[-1]} ({mutant.test})", flush=True)
    sys.exit(set(verdicts) != {"caught"})


if __name__ == "__main__":
    main()
