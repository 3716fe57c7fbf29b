"""The ways of working. Each is a pure policy over the one loop."""

from collections.abc import Mapping

from longrein.core.modes.mode import Mode
from longrein.core.modes.plan_exec import PlanExecMode
from longrein.core.modes.reflexion import Reflexion
from longrein.core.modes.rewoo import Rewoo
from longrein.core.modes.team import Team
from longrein.core.state import RunState

MODES: Mapping[str, Mode] = {
    "react": Mode(),
    "plan_exec": PlanExecMode(),
    "rewoo": Rewoo(),
    "reflexion": Reflexion(),
    "team": Team(),
}


def mode_of(run: RunState) -> Mode:
    return MODES[run.request.setup.mode]
