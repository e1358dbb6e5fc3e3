"""Projects and their users as Slurm's tree of accounts and associations, for `sacctmgr` and `sshare`."""

from collections.abc import Iterator
from typing import NamedTuple

from xce.core.model.admission import Admission, Member
from xce.core.model.config import ProjectConfig
from xce.slurm.commands.site import Site
from xce.slurm.commands.users import groups_of, members_of

ROOT = "root"


class Association(NamedTuple):
    account: str
    user: str  # "": the account's own
    parent: str
    depth: int
    shares: int
    project: str  # where its usage is kept
    rules: ProjectConfig  # its own limits
    qos: tuple[str, ...]
    default_qos: str
    is_default: bool = False

    @property
    def above(self) -> str:
        """The account that it is directly under."""
        return self.parent or self.account


def associations(site: Site, also: frozenset[tuple[str, str]] = frozenset()) -> list[Association]:
    """Return them depth first. The users are those that the config names, the caller, and `also`.

    A project `account/user` is that user's association, with limits of its own.
    """
    config = site.config
    tree, admission = site.projects, Admission(config)
    named = {user for each in tree.rules.values() for user in _named_in(each)} | {site.user}
    members = {name: Member(name, groups_of(name)) for name in sorted(named)}
    every_qos = (*site.implied_qos, *(each.name for each in config.qos))
    below: dict[str, list[ProjectConfig]] = {}
    for rules in sorted(tree.rules.values(), key=lambda each: each.name):
        below.setdefault(rules.parent, []).append(rules)

    def make(rules: ProjectConfig, account: str, user: str, depth: int) -> Association:
        lineage, own = tree.lineage(rules.name), not user or rules.name != account
        allowed = next((each.qos for each in lineage if each.qos), every_qos)
        return Association(
            account,
            user,
            "" if user else rules.parent or ROOT,
            depth,
            config.projects.get(rules.name, 1) if own else rules.user_priority.get(user, 1),
            rules.name,
            rules if own else ProjectConfig(account, max=rules.max_per_user, max_per_job=rules.max_per_job),
            tuple(sorted(allowed)),
            tree.default_qos(rules.name),
            user in members and admission.default_project(members[user]) == rules.name,
        )

    def users_of(rules: ProjectConfig) -> set[str]:
        # An account that is open to all would list everyone, so it lists only the caller.
        listed = {user for each in tree.lineage(rules.name) for user in _named_in(each)} | {site.user}
        able = {user for user in listed if admission.may_charge(members[user], rules.name)}
        return able | {user for project, user in also if project == rules.name}

    def walk(rules: ProjectConfig, depth: int) -> Iterator[Association]:
        if rules.name != ROOT:
            yield make(rules, rules.name, "", depth)
        children = [*below.get(rules.name, ()), *(below.get("", ()) if rules.name == ROOT else ())]
        own = f"{rules.name}/"
        personal = {each.name.rpartition("/")[2]: each for each in children if each.name.startswith(own)}
        without_project = {user for project, user in also if not project}
        users = users_of(rules) if rules.name in tree.rules else without_project
        for user in sorted(users | personal.keys()):
            yield make(personal.get(user, rules), rules.name, user, depth + 1)
        for child in children:
            if not child.name.startswith(own) and child.name != ROOT:
                yield from walk(child, depth + 1)

    top = tree.rules.get(ROOT, ProjectConfig(ROOT))
    return [make(top, ROOT, "", 0)._replace(parent=""), *walk(top, 0)]


def _named_in(rules: ProjectConfig) -> Iterator[str]:
    for name in (*rules.users, *rules.default_for, *rules.user_priority):
        yield from members_of(name[1:]) if name.startswith("@") else [name]
