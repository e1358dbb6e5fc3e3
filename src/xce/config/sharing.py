"""The tables that say who may use how much: `[projects.NAME]`, `[qos.NAME]`, and the rules of a queue."""

import re

from xce.config import keys
from xce.config.keys import DURATION, SIZE, TABLE, TEXT, TEXTS, Table, table_of, thousandths, whole
from xce.core.model import config as model
from xce.core.model.config import Config, ProjectConfig, ProjectTree, QosConfig
from xce.core.model.specs import MAX_PRIORITY
from xce.errors import InputError
from xce.text.units import MAX_AMOUNT

MAX_PROJECT_PRIORITY = 1_000_000
MAX_QOS = 1000
MAX_FACTOR = 1_000_000


def read_users(value: str | list[str]) -> tuple[str, ...]:
    users = keys.read_names(value)
    for user in users:
        if re.search(r"[,;]|^[^@]\S*\s", user):  # the name of a group may have spaces
            raise InputError(f'{user[:60]!r} looks like several users; write them as ["ann", "bob"]')
        if not (re.fullmatch(r"@?[^@*].{0,199}", user) and user.isprintable()):
            raise InputError(f"{user[:60]!r} is no login or @group; to allow everyone, leave the key out")
    return users


def _read_user_shares(table: Table) -> dict[str, int]:
    for user in table:
        if user.startswith("@"):
            raise InputError(f"{user[:60]!r} is a group; give each login its shares, or the group a project")
    return {user: keys.read_value(shares, _SHARES, path) for user, shares, path in keys.named(table, "")}


_SHARES = whole(1, MAX_PROJECT_PRIORITY)
_LIMITS = {name: SIZE if name.startswith("mem") else whole(0, MAX_AMOUNT) for name in model.LIMIT_NAMES}
NAMES = TEXTS._replace(read=keys.read_names)
USERS = TEXTS._replace(read=read_users)
BILLING = table_of(dict.fromkeys(("slots", "mem", "gpus"), thousandths(MAX_FACTOR)))
RULE_KEYS = {
    "users": USERS,
    **dict.fromkeys(("max", "max_per_user", "max_per_project"), table_of(_LIMITS)),
    "max_per_job": table_of({name: _LIMITS[name] for name in (*model.RESOURCES, *model.MINUTES)}),
    "max_time": DURATION,
}
PROJECT_KEYS = {
    "priority": _SHARES,
    "parent": TEXT,
    **RULE_KEYS,
    "default_for": USERS,
    "user_priority": TABLE._replace(read=_read_user_shares),
    "qos": NAMES,
    "default_qos": TEXT,
}
QOS_KEYS = {
    "priority": whole(0, MAX_PRIORITY),
    **RULE_KEYS,
    "usage_factor": thousandths(MAX_FACTOR),
    "preempts": NAMES,
    "grace": DURATION,
    "min_run": DURATION,
}


def read_sharing(document: Table) -> Table:
    """Return the fields of a `Config` that projects and QOS make."""
    shares: dict[str, int] = {}
    rules: list[ProjectConfig] = []
    for name, table, path in keys.named(document.get("projects", {}), "projects"):
        fields = keys.read_table(table, PROJECT_KEYS, path)
        shares[name] = fields.pop("priority", 1)
        if (project := ProjectConfig(name, **fields)) != ProjectConfig(name):
            rules.append(project)
    qos = tuple(
        QosConfig(name, **keys.read_table(table, QOS_KEYS, path))
        for name, table, path in keys.named(document.get("qos", {}), "qos", MAX_QOS)
    )
    return {"projects": shares, "project_rules": tuple(rules), "qos": qos}


def write_sharing(config: Config) -> Table:
    rule_keys = {name: key for name, key in PROJECT_KEYS.items() if name != "priority"}
    projects = {
        name: {"priority": config.projects.get(name, 1)} | keys.write_table(one, rule_keys, ProjectConfig(""))
        for name, one in ProjectTree(config).rules.items()
    }
    qos = {one.name: keys.write_table(one, QOS_KEYS, QosConfig("")) for one in config.qos}
    return {"projects": projects, "qos": qos}


def check_names(config: Config) -> None:
    """Blame the key that names a queue, project or QOS that is not there, or contradicts another."""
    known: dict[str, Table] = {
        "queue": dict.fromkeys(queue.name for queue in config.queues),
        "project": config.projects,
        "QOS": dict.fromkeys(qos.name for qos in config.qos),
    }
    tables = (
        ("queues", config.queues, {"preempts": "queue", "projects": "project", "qos": "QOS"}),
        ("projects", config.project_rules, {"parent": "project", "qos": "QOS", "default_qos": "QOS"}),
        ("qos", config.qos, {"preempts": "QOS"}),
        ("reservations", config.reservations, {"projects": "project"}),
    )
    keys.check_known("scheduler.default_qos", config.default_qos, known["QOS"], "QOS")
    for table, entries, references in tables:
        for entry in entries:
            for key, kind in references.items():
                path = f"{keys.path_of(table, entry.name)}.{key}"
                keys.check_known(path, getattr(entry, key), known[kind], kind)
    defaults: dict[str, str] = {}
    for project in config.project_rules:
        path = keys.path_of("projects", project.name)
        if project.qos and project.default_qos not in ("", *project.qos):
            raise InputError(f"{path}.default_qos: {project.default_qos} is not in its qos; add it there")
        for user in project.default_for:
            if defaults.setdefault(user, project.name) != project.name:
                raise InputError(f"{path}.default_for: {user} already has {defaults[user]} as a default")
