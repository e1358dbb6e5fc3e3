"""`sacctmgr`'s associations and QOS as XCE's projects and QOS.

A project has one set of limits for all of its users, so a user with limits of their own is a subproject,
`account/user`. Its shares are the user's, which leaves fair share as it was.

Slurm lists the QOS of each association. XCE has a list of QOS for each project and a list of users for each
QOS, which is the same unless a user has a QOS in only some of the accounts where others have it.
"""

from collections import Counter, defaultdict
from typing import Any

from msgspec.structs import replace

from xce.config.sharing import MAX_FACTOR, MAX_PROJECT_PRIORITY
from xce.core.model.config import MINUTES, RESOURCES, Config, ProjectConfig, QosConfig
from xce.core.model.specs import WHOLE
from xce.errors import InputError
from xce.slurm import values
from xce.slurm.conf import Record, Site
from xce.slurm.policy import TRES, enforces
from xce.slurm.unmodelled import ALL, Unmodelled
from xce.text.units import MAX_AMOUNT, SECOND_NS
from xce.text.wording import blaming
from xce.workloads import cells

ROOT = "root"
NOBODY = ("nobody",)  # a project with no members would be open to all

# Each column of limits: the table that it goes to, and what it counts if it is not a list of TRES.
LIMITS = {
    "grptres": ("max", ""),
    "grptresrunmins": ("max", "minutes"),
    "grpjobs": ("max", "jobs"),
    "grpsubmit": ("max", "submitted"),
    "maxtres": ("max_per_job", ""),
    "maxtresmins": ("max_per_job", "minutes"),
    "maxjobs": ("max", "jobs"),  # this and the next are for a user's association
    "maxsubmit": ("max", "submitted"),
    "maxtrespu": ("max_per_user", ""),
    "maxtresrunminspu": ("max_per_user", "minutes"),
    "maxjobspu": ("max_per_user", "jobs"),
    "maxsubmitpu": ("max_per_user", "submitted"),
    "maxtrespa": ("max_per_project", ""),
    "maxtresrunminspa": ("max_per_project", "minutes"),
    "maxjobspa": ("max_per_project", "jobs"),
    "maxsubmitpa": ("max_per_project", "submitted"),
}
UNMODELLED_LIMITS = ("grptresmins", "grpwall", "maxtrespernode", "mintres", "usagethres")
_OVERRIDDEN_BY = {key: key + "pu" * (key in ("maxjobs", "maxsubmit")) for key in (*LIMITS, "maxwall")}
_NOT_ENFORCED = "Limits of accounts and QOS have no effect, since AccountingStorageEnforce lacks limits."
_MINUTES = dict(zip(RESOURCES, MINUTES, strict=True))


class Accounts:
    def __init__(self, site: Site, unmodelled: Unmodelled, notes: list[str]) -> None:
        self._site, self._unmodelled, self._notes = site, unmodelled, notes
        self._enforced = enforces(site, "limits", "safe")
        self._qos = {record.values["name"]: record for record in site.records["qos"]}

    def add_to(self, config: Config) -> Config:
        projects, rules = self._projects()
        qos = tuple(map(self._read_qos, self._qos.values()))
        default = "normal" if "normal" in self._qos else ""
        config = replace(config, projects=projects, project_rules=rules, qos=qos, default_qos=default)
        return _with_members(config, self._site)

    def of_partition(self, name: str, qos: str) -> dict[str, Any]:
        """Return the limits that a partition's own QOS puts on it, as fields of a queue."""
        if qos in self._qos:
            with blaming(self._qos[qos].where):
                return self._limits(self._qos[qos].values, f"QOS {qos}", ("queue", name))
        if qos.lower() not in ("", "n/a", "none"):
            self._unmodelled[f"the QOS {qos} of partition {name}, which no qos.txt describes"] = "queue", name
        return {}

    def _read_qos(self, record: Record) -> QosConfig:
        row, settings = record.values, self._site.settings
        with blaming(record.where):
            name = cells.name(row["name"])
            if flags := {*values.items(row.get("flags", "").lower())} - {"denyonlimit"}:
                self._unmodelled[f"Flags={','.join(sorted(flags))} of QOS {name}"] = "qos", name
            victims = (each for each in values.items(row.get("preempt", "")) if each != name)
            factor = cells.number(row.get("usagefactor") or "1", WHOLE)
            exempt = row.get("preemptexempttime") or settings.get("preemptexempttime", "")
            return QosConfig(
                name,
                priority=values.number(row, "priority"),
                usage_factor=max(0, min(factor, MAX_FACTOR * WHOLE)),
                preempts=tuple(filter(self._is_requeued, victims)),
                grace_ns=values.duration_ns(row.get("gracetime", ""), SECOND_NS),
                min_run_ns=values.duration_ns(exempt),
                **self._limits(row, f"QOS {name}", ("qos", name)),
            )

    def _is_requeued(self, qos: str) -> bool:
        """Say whether the jobs of a QOS are preempted in the one way that XCE does it."""
        if qos not in self._qos or "qos" not in self._site.settings.get("preempttype", "").lower():
            return False
        mode = self._qos[qos].values.get("preemptmode", "").lower().replace("cluster", "")
        mode = mode or self._site.settings.get("preemptmode", "off").lower()
        if "requeue" not in mode and mode != "off":
            self._unmodelled[f"PreemptMode={mode.upper()} of QOS {qos}"] = "qos", qos
        return "requeue" in mode

    def _projects(self) -> tuple[dict[str, int], tuple[ProjectConfig, ...]]:
        shares: dict[str, int] = {}
        rules: dict[str, ProjectConfig] = {}
        records = sorted(self._site.records["assoc"], key=lambda record: bool(record.values.get("user")))
        for record in records:
            with blaming(record.where):
                row = record.values
                account, user = cells.name(row["account"]), cells.name(row.get("user", ""))
                scope = ("project", f"{account}/{user}" if user else account)
                share = self._share(row)
                if not user:
                    parent = cells.name(row.get("parentname", ""))
                    own = {key: value for key, value in row.items() if not key.startswith("max")}
                    own = self._unless_overridden(own | {"qos": ",".join(self._qos)}, scope)
                    limits = self._limits(own, f"account {account}", scope)
                    if account == ROOT and limits:
                        self._unmodelled["the limits of the root account"], limits = ALL, {}
                    shares[account] = share
                    rules[account] = ProjectConfig(account, "" if parent == ROOT else parent, **limits)
                    continue
                if account not in rules:
                    shares[account], rules[account] = 1, ProjectConfig(account)
                if row.get("partition"):
                    self._unmodelled["associations for one partition: the user's first counts for all"] = ALL
                if scope[1] in rules or user in rules[account].user_priority:
                    continue
                if limits := self._limits(self._unless_overridden(row, scope), f"user {scope[1]}", scope):
                    shares[scope[1]] = share
                    rules[scope[1]] = ProjectConfig(scope[1], account, user_priority={user: 1}, **limits)
                else:
                    rules[account].user_priority[user] = share
        if ROOT in rules:  # its users stand beside the top accounts
            shares[ROOT] = _within(sum(rules[ROOT].user_priority.values()))
        # With PrivateData, a user sees only part of the tree.
        rooted = (rule if rule.parent in rules else replace(rule, parent="") for rule in rules.values())
        return shares, tuple(rule for rule in rooted if rule != ProjectConfig(rule.name))

    def _unless_overridden(self, row: dict[str, str], scope: tuple[str, str]) -> dict[str, str]:
        """Return an association without the limits that each of its QOS sets too, and so overrides."""
        allowed = [self._qos[name].values for name in values.items(row.get("qos", "")) if name in self._qos]
        row = dict(row)
        for key in filter(row.get, _OVERRIDDEN_BY):
            amounts = values.parse_tres(row[key]) or {"": row[key]}
            for name in list(amounts):
                theirs = (qos.get(_OVERRIDDEN_BY[key], "") for qos in allowed)
                overriding = [bool(text) and (not name or name in values.parse_tres(text)) for text in theirs]
                if overriding and all(overriding):
                    del amounts[name]
                elif any(overriding) and self._enforced:
                    what = f"that some QOS override {self._site.spelling(key)} of {scope[1]}"
                    self._unmodelled[what] = scope
            row[key] = ",".join(f"{name}={amount}".lstrip("=") for name, amount in amounts.items())
        return row

    def _share(self, row: dict[str, str]) -> int:
        if row.get("share", "").lower() == "parent":
            self._unmodelled[f"Fairshare=parent in account {row['account']}"] = "project", row["account"]
            return 1
        return _within(values.number(row, "share", default=1))

    def _limits(self, row: dict[str, str], owner: str, scope: tuple[str, str]) -> dict[str, Any]:
        """Return the fields that a row's limits set."""
        fields: dict[str, Any] = {}
        spelling = self._site.spelling
        lacking = [spelling(key) for key in UNMODELLED_LIMITS if row.get(key, "") not in ("", "-1")]
        if max_time_ns := values.duration_ns(row.get("maxwall", "")):
            fields["max_time_ns"] = max_time_ns
        for key in filter(row.get, LIMITS):
            table, counted = LIMITS[key]
            amounts = values.parse_tres(row[key]) if "tres" in key else {counted: row[key]}
            if not amounts:
                raise InputError(f"write {spelling(key)} as a list such as cpu=64,gres/gpu=4")
            for name, text in amounts.items():
                if text == "-1":
                    continue
                if "tres" in key and name not in TRES:
                    lacking.append(f"{spelling(key)} for {name}")
                    continue
                limit = _MINUTES[TRES[name]] if counted == "minutes" else TRES.get(name, name)
                amount = values.size_mib(text) if name == "mem" else values.count(text, MAX_AMOUNT)
                limits = fields.setdefault(table, {})
                limits[limit] = min(amount, limits.get(limit, amount))
        if self._enforced:
            self._unmodelled.update((f"{name} of {owner}", scope) for name in lacking)
        elif fields:
            self._notes.append(_NOT_ENFORCED)
        return fields if self._enforced else {}


def associations(site: Site, config: Config) -> dict[str, dict[str, dict[str, str]]]:
    """Return each user's row by project and login."""
    found: defaultdict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    for _, row in site.records["assoc"]:
        if user := row.get("user"):
            own = f"{row['account']}/{user}"
            found[own if own in config.projects else row["account"]].setdefault(user, row)
    return found


def _with_members(config: Config, site: Site) -> Config:
    """Add who may use each project and QOS, and which they get by default."""
    if not (rows := associations(site, config)):
        return config
    homes = {row["user"]: row.get("defacct") for _, row in site.records["users"]}
    known = [qos.name for qos in config.qos]
    listed = enforces(site, "qos") and all("qos" in row for each in rows.values() for row in each.values())
    rules = {rule.name: rule for rule in config.project_rules}
    parents = {rule.parent for rule in config.project_rules}
    holders: defaultdict[str, dict[str, None]] = defaultdict(dict)
    withheld = set()
    for name in config.projects:
        members, allowed = rows.get(name, {}), Counter[str]()
        for user, row in members.items() if listed else ():
            for qos in filter(known.__contains__, values.items(row["qos"])):
                allowed[qos] += 1
                holders[qos][user] = None
        withheld |= {qos for qos, count in allowed.items() if count < len(members)}
        defaults = Counter(row.get("defqos") or row.get("defaultqos", "") for row in members.values())
        default = max(defaults, key=defaults.__getitem__, default="")
        rules[name] = replace(
            rules.get(name, ProjectConfig(name)),
            users=tuple(members) or (() if name in parents else NOBODY),
            default_for=tuple(user for user, row in members.items() if homes.get(user) == row["account"]),
            qos=tuple(filter(allowed.__contains__, known)),
            default_qos=default if default in (allowed or known) else "",
        )
    projects = tuple(rules[name] for name in config.projects if rules[name] != ProjectConfig(name))
    closed = (replace(qos, users=tuple(holders[qos.name]) * (qos.name in withheld)) for qos in config.qos)
    return replace(config, project_rules=projects, qos=tuple(closed))


def _within(shares: int) -> int:
    return max(1, min(shares, MAX_PROJECT_PRIORITY))
