"""One change to what Slurm says of a site, as `scontrol` or `sacctmgr` would make it."""

import re

from msgspec.structs import replace

from xce.config.hostnames import expand_hosts
from xce.config.keys import check_known
from xce.config.tables import SCHEDULER_KEYS
from xce.errors import InputError
from xce.slurm import unmodelled, values
from xce.slurm.accounts import LIMITS, UNMODELLED_LIMITS
from xce.slurm.conf import Record, Site
from xce.slurm.policy import WEIGHTS
from xce.text.wording import suggest

SETTINGS = {
    *unmodelled.SETTINGS,
    *WEIGHTS.values(),
    *("prioritytype", "prioritymaxage", "prioritycalcperiod", "prioritydecayhalflife", "priorityfavorsmall"),
    *("fairsharedampeningfactor", "schedulertype", "schedulerparameters", "accountingstorageenforce"),
    *("preemptmode", "preemptexempttime", "defmempercpu", "defmempernode", "licenses"),
}
_PARAMETERS = {
    *unmodelled.MODELLED_PARAMETERS,
    *("bf_max_job_start", "bf_max_time", "bf_min_age_reserve", "bf_min_prio_reserve", "batch_sched_delay"),
    *("default_queue_depth", "partition_job_depth", "sched_interval", "sched_max_job_start"),
}
_LIMITS = {*LIMITS, *UNMODELLED_LIMITS, "maxwall"}
_OF_ASSOCIATIONS = {key for key in _LIMITS if not key.endswith(("pu", "pa", "mintres", "thres"))} | {"share"}
_OF_QOS = {"priority", "usagefactor", "preempt", "preemptmode", "preemptexempttime", "gracetime", "flags"}
_OF_PARTITIONS = {
    *("nodes", "maxtime", "defaulttime", "prioritytier", "priorityjobfactor", "maxnodes", "qos"),
    *("allowaccounts", "allowqos", "denyqos", "preemptmode", "defmempercpu", "defmempernode"),
}
# Each kind of thing: its records, the key that names one, and the keys that it has.
_KINDS = {
    "partition": ("partitionname", "partitionname", {*_OF_PARTITIONS, *unmodelled.PARTITION_KEYS}),
    "qos": ("qos", "name", _OF_QOS | (_LIMITS - {"maxjobs", "maxsubmit"})),
    "account": ("assoc", "account", _OF_ASSOCIATIONS),
    "user": ("assoc", "user", _OF_ASSOCIATIONS),
}
_SYNONYMS = {"peruser": "pu", "peraccount": "pa", "perjob": "", "submitjobs": "submit", "duration": ""}
_SYNONYMS |= {"fairshare": "share", "shares": "share"}
# The words that each key may list, without the prefix of a plugin's name.
_WORDS = {
    "accountingstorageenforce": "associations limits qos safe all none nojobs nosteps wckeys",
    "preemptmode": "off requeue cancel suspend gang within cluster",
    "preempttype": "none partition_prio qos",
    "priorityfavorsmall": "yes no true false 1 0",
    "prioritytype": "basic multifactor",
    "schedulertype": "backfill builtin",
}
_NAMES = {"allowaccounts": "account", "allowqos": "qos", "denyqos": "qos", "preempt": "qos"}


def edited(site: Site | None, key: str, value: str) -> Site | None:
    """Return the site with this change, or None if the key is not Slurm's."""
    match = re.fullmatch(r"(\w+)\.(.+)\.(\w+)", key)
    kind, name, field = (match[1].lower(), match[2], match[3]) if match else ("", "", key)
    if kind and kind not in _KINDS:
        return None
    plain = field.lower()
    for long, short in _SYNONYMS.items() if kind else ():
        plain = plain.replace(long, short)
    known = _KINDS[kind][2] if kind else SETTINGS | _PARAMETERS
    if plain not in known:
        may_be_xces = "." in field or (field == field.lower() and not field.startswith("bf_"))
        if may_be_xces and kind in ("", "qos"):
            return None
        raise InputError(f"this is no key of Slurm's that XCE knows; {suggest(plain, sorted(known))}")
    if site is None:
        if key == f"qos.{name}.priority" or key in SCHEDULER_KEYS:
            return None
        raise InputError("this is a key of Slurm's, but the cluster is not Slurm's; use the keys of its TOML")
    _check_value(site, plain, value)
    site = replace(site, spellings={plain: field} | site.spellings)
    if kind:
        return _with_field(site, kind, name, plain, value)
    if plain in _PARAMETERS:
        items = values.items(site.settings.get("schedulerparameters", ""))
        kept = [each for each in items if each.partition("=")[0].lower() != plain]
        plain, value = "schedulerparameters", ",".join([*kept, f"{plain}={value}"])
    return replace(site, settings=site.settings | {plain: value})


def _check_value(site: Site, key: str, value: str) -> None:
    """Refuse a misspelling. In a site's own files, what is not known is passed over."""
    listed = [item for item in values.items(value) if item.upper() not in ("ALL", "-1")]
    if key in _WORDS:
        check_known(key, [item.lower().rpartition("/")[2] for item in listed], _WORDS[key].split(), "value")
    elif key in _NAMES:
        table, naming, _ = _KINDS[_NAMES[key]]
        check_known(key, listed, {row[naming]: 0 for _, row in site.records[table]}, _NAMES[key])
    elif key == "nodes" and listed and site.from_scontrol:
        nodes = {row["nodename"]: 0 for _, row in site.records["nodename"]}
        check_known(key, expand_hosts(value), nodes, "node")


def _with_field(site: Site, kind: str, name: str, key: str, value: str) -> Site:
    table, naming, _ = _KINDS[kind]
    records = site.records[table]
    named = [record for record in records if kind != "account" or not record.values.get("user")]
    if not (chosen := [record for record in named if record.values.get(naming) == name]):
        names = dict.fromkeys(filter(None, (record.values.get(naming) for record in named)))
        hint = suggest(name, names) if names else "they are in a folder from `xce slurm collect`"
        raise InputError(f"there is no {kind} {name!r}; {hint}")
    if kind == "account" and key.startswith("max"):
        chosen += _heirs(records, chosen[0], key)
    changed = set(map(id, chosen))

    def change(record: Record) -> Record:
        text = value
        if "tres" in key and kind != "partition" and "=" in value:  # sacctmgr changes only those named
            amounts = values.parse_tres(record.values.get(key, "")) | values.parse_tres(value)
            text = ",".join(map("=".join, amounts.items()))
        return Record(f"{kind} {name}", record.values | {key: "" if text == "-1" else text})

    records = [change(record) if id(record) in changed else record for record in records]
    return replace(site, records=site.records | {table: records})


def _heirs(records: list[Record], account: Record, key: str) -> list[Record]:
    """Return the associations below an account that inherit this limit from it."""
    names, heirs = {account.values["account"]}, []
    for record in records:  # sacctmgr lists parents first
        row = record.values
        above = row["account"] if row.get("user") else row.get("parentname")
        if above in names and row.get(key, "") == account.values.get(key, ""):
            heirs.append(record)
            names.add(row["account"])
    return heirs
