"""The settings of slurm.conf that order and backfill jobs, as XCE's."""

import json
import re

from msgspec.structs import replace

from xce.config.tables import MAX_BACKFILL_DEPTH
from xce.core.model.config import Backfill, Config, SlurmBackfill
from xce.slurm import values
from xce.slurm.conf import Site
from xce.text.units import MAX_DURATION_NS, MINUTE_NS, SECOND_NS
from xce.text.wording import blaming
from xce.workloads import cells

MULTIFACTOR = "builtin_multifactor"
_FACTORS = {"age": "age", "fairshare": "fairshare", "size": "jobsize", "queue": "partition", "qos": "qos"}
WEIGHTS = {ours: f"priorityweight{name}" for ours, name in _FACTORS.items()}
BACKFILL = {  # each of Slurm's parameters, with the field that it sets and its unit
    "bf_interval": ("interval_ns", SECOND_NS),
    "bf_window": ("window_ns", MINUTE_NS),
    "bf_resolution": ("resolution_ns", SECOND_NS),
    **{f"bf_{name}": (name, 1) for name in SlurmBackfill.__struct_fields__ if name.startswith("max_job_")},
}
TRES = {"cpu": "slots", "mem": "mem", "gres/gpu": "gpus", "node": "hosts"}


def read_policy(site: Site, notes: list[str]) -> Config:
    items = site.settings.get("schedulerparameters", "").lower().split(",")
    given = dict(item.strip().partition("=")[::2] for item in items)
    terms = {}
    for key, (field, unit) in BACKFILL.items():
        if value := values.number(given, key) * unit:  # Slurm takes its default in place of most zeros
            terms[field] = min(value, MAX_DURATION_NS if "_ns" in field else MAX_BACKFILL_DEPTH)
    if "builtin" in site.settings.get("schedulertype", "").lower() or given.get("bf_interval") == "-1":
        terms["interval_ns"] = 0
        notes.append("The site has no backfill pass, so no job passes one that is blocked.")
    slurm, resources = SlurmBackfill(**terms), values.licenses(site.settings.get("licenses", ""))
    config = Config(backfill=Backfill.SLURM, backfill_depth=slurm.max_job_test, slurm=slurm)
    return _with_priority(replace(config, resources=resources), site, notes)


def enforces(site: Site, *words: str) -> bool:
    """Say whether AccountingStorageEnforce has one of these. A site with no settings is taken to have all."""
    enforced = site.settings.get("accountingstorageenforce", "" if site.settings else "all").lower()
    return any(word in enforced for word in (*words, "all"))


def _with_priority(config: Config, site: Site, notes: list[str]) -> Config:
    settings = site.settings

    def duration_ns(key: str, default: str) -> int:
        with blaming(key):
            return values.duration_ns(settings.get(key.lower(), default))

    weights = {ours: values.number(settings, key) for ours, key in WEIGHTS.items()}
    by_tres = values.parse_tres(settings.get("priorityweighttres", ""))
    with blaming("PriorityWeightTRES"):
        amounts = {TRES[name]: cells.number(by_tres[name], 1) for name in by_tres if name in TRES}
    weights |= {name: max(weight, 0) for name, weight in amounts.items()}  # one below 0 is not modelled
    if not any(weights.values()):
        return config
    if "basic" in settings.get("prioritytype", "").lower():
        notes.append("PriorityWeight settings have no effect, since PriorityType is priority/basic.")
        return config
    classic = re.search("no_fair_tree|depth_oblivious", settings.get("priorityflags", "").lower())
    parameters = weights | {
        "max_age": f"{duration_ns('PriorityMaxAge', '7-0') // SECOND_NS or 1}s",
        "period": f"{duration_ns('PriorityCalcPeriod', '5') // SECOND_NS or 1}s",
        "charge_last_period": enforces(site, "limits", "safe"),  # else Slurm does nothing as a job ends
        "favor_small": settings.get("priorityfavorsmall", "").lower() in ("yes", "true", "1"),
        "algorithm": "classic" if classic else "fair_tree",
        "dampening": max(1, values.number(settings, "fairsharedampeningfactor")),
    }
    return replace(
        config,
        job_pick_plugin=MULTIFACTOR,
        fairshare_half_life_ns=duration_ns("PriorityDecayHalfLife", "7-0") or MAX_DURATION_NS,
        pickers={MULTIFACTOR: json.dumps(parameters, sort_keys=True)},
    )
