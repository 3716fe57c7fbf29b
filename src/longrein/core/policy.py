"""What binds every run of an installation. Unlike an agent's settings, a change applies at once."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from longrein.core import budget
from longrein.core.rules import Rule
from longrein.core.settings import Budget, Seconds, Setting

DAY = 86400.0


class Role(Budget):
    """What its users may have an agent do, and what each of them may spend."""

    rights: tuple[str, ...] = ()


class Notify(Setting):
    """Who is told of questions, approvals and ends: a command on its standard input, or a URL by POST."""

    command: Annotated[str, Field(min_length=1)] | Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    url: Annotated[str, Field(pattern=r"^https?://[^\s/]+\S*$")] | None = Field(default=None, repr=False)


class Policy(Setting):
    rules: tuple[Rule, ...] = ()
    budget: Budget = Field(default_factory=Budget)
    notify: Notify = Field(default_factory=Notify)
    approval_seconds: Annotated[Seconds, Field(gt=0)] = DAY
    roles: dict[str, Role] = Field(default_factory=dict)
    users: dict[str, str] | None = None
    """Each owner's role. Without this, every owner has every right."""

    @model_validator(mode="after")
    def _roles_exist(self) -> Self:
        if unknown := set((self.users or {}).values()) - self.roles.keys():
            raise ValueError(f'the role "{min(unknown)}" is not in roles')
        return self

    def role_of(self, owner: str | None) -> Role | None:
        """`None` is no restriction. An owner who is not listed has no rights."""
        if owner is None or self.users is None:
            return None
        return self.roles[self.users[owner]] if owner in self.users else Role()

    def caps(self, owner: str | None, time: float) -> dict[str, tuple[int, str]]:
        """The limits on the accounts that this owner's runs share with others."""
        role = self.role_of(owner)
        if role is None and not (self.budget.cost_per_day or self.budget.cost_per_month):
            return {}
        return budget.caps(self.budget, role or Budget(), owner, time)
