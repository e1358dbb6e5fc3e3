"""The tree of projects and their users, and what each has used.

Usage is a job's charge over time, in thousandths of a slot-second. It halves with the configured half-life,
in 32 steps. What jobs hold when a session ends is charged until the next one. A job that names no listed
project is charged to its user in its queue's project, or else in the project "".
"""

from __future__ import annotations

from typing import Final

from msgspec import msgpack

from xce.core.model.config import Config, ProjectTree
from xce.core.model.specs import NEVER, WHOLE
from xce.text.units import SECOND_NS

USAGE_STATE: Final = "project usage"  # its name among the pickers' saved states
STEPS: Final = 32  # to a half-life
KEPT_PER_STEP: Final = 4202935003  # 2 ** (-1 / STEPS), of 2 ** 32
FORGOTTEN_AFTER_STEPS: Final = 64 * STEPS

Row = tuple[str, str | None, int, int, int]  # project, user, usage, charged rate, settled usage


class Account:
    """A project with its subtree, or one user in a project."""

    def __init__(self, project: str, user: str | None, parent: Account | None, shares: int) -> None:
        self.project: Final = project
        self.user: Final = user
        self.parent: Final = parent  # None at the top
        self.shares: Final = shares  # among its siblings
        self.children: Final[list[Account]] = []
        self.listed = False  # the config names it
        self.jobs = 0  # that the pickers know
        self.usage = 0  # until `charged_s`
        self.charged_s = 0
        self.rate = 0  # the charge for what it holds now
        self.charged_rate = 0  # likewise, when the last session ended
        self.settled = 0  # its usage at the last `Usage.settle`

        # What follows only saves work.
        self.moving = False  # its usage may differ from `settled`
        self.level = 0 if shares else NEVER  # settled usage for each share
        self.rank = 0
        self.picker_data: object = None

    def charge(self, now_s: int) -> int:
        self.usage += self.charged_rate * (now_s - self.charged_s)
        self.charged_s = now_s
        return self.usage

    def counts(self) -> bool:
        """Say whether it has a part in the standings."""
        return self.listed or self.settled > 0 or self.jobs > 0

    def settle(self, usage: int) -> None:
        self.settled = usage
        self.level = (usage << 10) // self.shares if self.shares else NEVER


class Usage:
    def __init__(self) -> None:
        self.top: Final[list[Account]] = []
        self.accounts: Final[dict[tuple[str, str | None], Account]] = {}  # each after its parent
        self.now_s = 0
        self.steps = 0  # counts those of decay
        self.version = 0  # counts changes that could move the standings
        self.begun: Final[dict[Account, None]] = {}  # top projects that took slots in this step
        self._config = Config()
        self._tree = ProjectTree(self._config)
        self._listed: set[str] = set()
        self._open = False
        self._flat = False  # as in format 1, projects fade by themselves, and not as the sums of their users
        self._step_ns = NEVER
        self._charged_ns = -1  # -1: there has been no session
        self._changed: Final[list[Account]] = []  # in their rates, since the last session ended
        self._moving: list[Account] = []

    def configure(self, config: Config) -> None:
        """Move all usage into this config's tree. No job may be known meanwhile."""
        rows = self._rows()
        self._config, self._tree = config, ProjectTree(config)
        self._listed = {*self._tree.rules, *[queue.project_name for queue in config.queues]}
        self._open = config.open_projects
        self._flat = config.open_projects and not any(each.parent for each in config.project_rules)
        half_life_ns = config.fairshare_half_life_ns
        self._step_ns = max(half_life_ns // STEPS, 1) if half_life_ns else NEVER
        self._build(rows)

    def start_from(self, slot_seconds: dict[str, dict[str, int]]) -> None:
        """Take this usage, by project and user, if there has been none and no session."""
        if self._charged_ns < 0 and not any(account.usage for account in self.top):
            users = [(project, user) for project in slot_seconds for user in slot_seconds[project]]
            self._build(
                [(project, user, slot_seconds[project][user] * WHOLE, 0, 0) for project, user in users]
            )

    def charged_project(self, project: str, queue_project: str) -> str:
        return project if self._open or project in self._listed else queue_project

    def add(self, account: Account | None, jobs: int, rate: int) -> None:
        """Count jobs, and the charge for what they hold, in an account and those above it."""
        while account is not None:
            counted = account.counts()
            account.jobs += jobs
            if account.counts() != counted:
                self.version += 1
            if rate:
                account.rate += rate
                self._changed.append(account)
                if account.parent is None and account.rate == rate:
                    self.begun[account] = None
            account = account.parent

    def charge_until(self, user: Account, rate: int, until_ns: int) -> None:
        """Let a job that is leaving be charged only until this time, which may have passed."""
        rate = min(rate, user.charged_rate)
        change = max(rate * (until_ns // SECOND_NS - self.now_s), -user.charge(self.now_s))
        account: Account | None = user
        while account is not None:
            account.usage = max(account.charge(self.now_s) + change, 0)
            account.charged_rate -= rate
            self._note_moving(account)
            account = account.parent

    def begin_session(self, now_ns: int) -> None:
        if self._charged_ns >= 0 and now_ns // self._step_ns > self._charged_ns // self._step_ns:
            self._fade(now_ns)
        self._charged_ns = max(self._charged_ns, now_ns)
        self.now_s = self._charged_ns // SECOND_NS

    def end_session(self) -> None:
        while self._changed:
            account = self._changed.pop()
            account.charge(self.now_s)
            account.charged_rate = account.rate
            self._note_moving(account)

    def settle(self) -> None:
        """Take the usage that standings are worked out from, until the next call."""
        moving, self._moving = self._moving, []
        for account in moving:
            account.settle(account.charge(self.now_s))
            account.moving = False
            if account.charged_rate:
                self._note_moving(account)
        self.version += bool(moving)

    def follow_clock_step(self, step_ns: int) -> None:
        if self._charged_ns > 0:
            self._charged_ns += step_ns
            self.now_s = self._charged_ns // SECOND_NS
            for account in self.accounts.values():
                account.charged_s = self.now_s

    def save(self) -> bytes:
        return msgpack.encode((self._charged_ns, self._rows()))

    def restore(self, data: bytes) -> None:
        """Take back what `save` returned, or what `builtin_fairshare` saved in format 1."""
        charged_ns, rows = msgpack.decode(data)
        self._charged_ns, self.now_s = charged_ns, max(charged_ns, 0) // SECOND_NS
        old = [(row[0], row[1], row[2] * WHOLE, row[3] * WHOLE, 0) for row in rows if len(row) == 4]
        self._build(old or [(row[0], row[1], row[2], row[3], row[4]) for row in rows])

    def describe(self) -> str:
        return "\n".join(
            f"project {project or '-'} (priority {self.account(project, None).shares}), user {user or '-'}: "
            f"used {usage // WHOLE} slot-seconds, is charged for {rate / WHOLE:g} slots"
            for project, user, usage, rate, _ in self._rows()
            if user is not None and (usage or rate)
        )

    def _rows(self) -> list[Row]:
        rows = [
            (each.project, each.user, each.usage, each.charged_rate, each.settled)
            for each in self.accounts.values()
            if (self._flat or each.user is not None)
            and (each.charge(self.now_s) or each.charged_rate or each.settled)
        ]
        rows.sort(key=lambda row: (row[0], row[1] is not None, row[1]))
        return rows

    def _build(self, rows: list[Row]) -> None:
        self.top.clear()
        self.accounts.clear()
        self._changed.clear()
        self.begun.clear()
        self._moving = []
        self.version += 1
        for name in sorted(self._listed):
            self.account(name, None).listed = True
        for name, rules in self._tree.rules.items():
            for user in [*rules.users, *rules.default_for, *rules.user_priority]:
                if not user.startswith("@"):
                    self.account(name, user).listed = True
        own = {row[0] for row in rows if row[1] is None and self._flat}
        for project, member, usage, charged_rate, settled in rows:
            if member is None and not self._flat:
                continue
            account: Account | None = self.account(self.charged_project(project, ""), member)
            while account is not None:
                account.usage += usage
                account.charged_s = self.now_s
                account.charged_rate += charged_rate
                account.settle(account.settled + settled)
                self._changed.append(account)
                self._note_moving(account)
                account = None if project in own else account.parent

    def account(self, project: str, user: str | None) -> Account:
        account = self.accounts.get((project, user))
        if account is None:
            rules = self._tree.rules.get(project)
            if user is None:
                parent = self.account(rules.parent, None) if rules is not None and rules.parent else None
                shares = self._config.projects.get(project, 1)
            else:
                parent = self.account(project, None)
                shares = 1 if rules is None else rules.user_priority.get(user, 1)
            account = self.accounts[project, user] = Account(project, user, parent, shares)
            (self.top if parent is None else parent.children).append(account)
            self.version += 1
        return account

    def _fade(self, now_ns: int) -> None:
        step_ns = self._step_ns
        steps = now_ns // step_ns - self._charged_ns // step_ns
        from_ns = self._charged_ns + max(steps - FORGOTTEN_AFTER_STEPS, 0) * step_ns
        last_s = now_ns // step_ns * step_ns // SECOND_NS
        self.steps += 1
        self.begun.clear()
        for account in reversed(list(self.accounts.values())):
            if account.charge(self.now_s) or account.charged_rate:
                if account.user is not None or self._flat:
                    account.charged_s = from_ns // SECOND_NS
                    for step in range(from_ns // step_ns + 1, now_ns // step_ns + 1):
                        slot_s = account.charge(step * step_ns // SECOND_NS) // WHOLE
                        account.usage = (slot_s * KEPT_PER_STEP >> 32) * WHOLE
                else:
                    account.usage = sum([child.charge(last_s) for child in account.children])
                    account.charged_s = last_s
            elif not (account.counts() or account.children):
                del self.accounts[account.project, account.user]
                (self.top if account.parent is None else account.parent.children).remove(account)
        self._moving = list(self.accounts.values())
        for account in self._moving:
            account.moving = True

    def _note_moving(self, account: Account) -> None:
        if not account.moving:
            account.moving = True
            self._moving.append(account)
