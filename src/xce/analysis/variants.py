"""The questions to ask of a workload: every combination of clusters, policies, settings and loads.

A variant is a plain value that holds all it needs, so any process on any machine can run it. It is
named for what sets it apart from the others in its grid.
"""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, TypedDict

from msgspec import Struct
from msgspec.structs import replace

from xce.config.cluster import Cluster
from xce.config.tables import read_backfill
from xce.core.model.specs import MAX_SLOTS, NEVER, HostSpec
from xce.core.picker import Picker
from xce.errors import InputError
from xce.loading import load_any_cluster
from xce.text.units import counted, parse_duration
from xce.workloads.fit import fit_names
from xce.workloads.overrides import Reshape
from xce.workloads.requests import is_pool
from xce.workloads.workload import POOL, Workload

MAX_VARIANTS = 256
MAX_JOBS_IN_ALL = 100_000_000  # every variant's times are kept, at about 100 bytes a job
MIN_LOAD, MAX_LOAD = 0.01, 1000.0
OVER_LIMIT = ("refuse", "split")
AS_IT_RAN, AS_IT_IS, UNSET = "as it ran", "as it is", "without the settings"
_NAMING = r"(?:queues|qos|projects)\."

OwnPicker = Callable[..., Any] | Picker  # a key function, a `Picker` subclass or an instance of one
ClusterSource = Cluster | str | os.PathLike[str]
Clusters = Sequence[ClusterSource] | Mapping[str, ClusterSource]


class Variant(Struct, frozen=True):
    name: str
    cluster: Cluster
    origin: Cluster  # the cluster as it was given, before anything was changed
    cluster_name: str = ""  # "" for the workload's own
    settings: tuple[str, ...] = ()
    load: float = 1.0
    start_delay_ns: int = 0
    own_picker: OwnPicker | None = None  # the picker that the cluster's config names
    changes: tuple[Reshape, ...] = ()  # if `origin` is the workload's own: to make to its later configs too
    split: bool = False  # jobs over a time limit become chains, and are not turned away
    unset: "Variant | None" = None  # the same without its settings, if it has some and its site is known

    def changes_nothing(self) -> bool:
        """Say whether it is the cluster as given, at the history's load. Queues that only jobs name aside."""
        config, given = self.cluster.config, self.origin.config
        config = replace(config, queues=config.queues[: len(given.queues)])
        same = (self.cluster.hosts, self.cluster.outages) == (self.origin.hosts, self.origin.outages)
        return same and (config, self.load) == (given, 1)

    def model(self) -> tuple[object, ...]:
        """Return all that reaches the simulation."""
        cluster = self.cluster
        site = cluster.config, cluster.hosts, cluster.default_mem, cluster.outages
        return site, self.load, self.start_delay_ns, self.own_picker


def grid(
    workload: Workload,
    *,
    clusters: Clusters = (),
    slots: Sequence[int] = (),
    pickers: Sequence[str | OwnPicker] = (),
    backfills: Sequence[str] = (),
    settings: Sequence[str] = (),
    loads: Sequence[float] = (),
    start_delay: str | float = 0,
    over_limit: str = "refuse",
    names: Sequence[str] = (),
) -> list[Variant]:
    """Return a variant for each combination. What is not given stays as the cluster or the workload has it.

    `slots` replaces the hosts by one pool. A picker is a name, a key function or a `Picker` subclass.
    Each setting is `KEY=VALUE`: values of one key are alternatives, and different keys apply together.
    A load of 1.5 makes jobs arrive one and a half times as fast. A job that is over a time limit is turned
    away, or with `over_limit="split"` becomes a chain of shorter ones. `names` are the variants', in order.
    """
    if over_limit not in OVER_LIMIT:
        raise InputError(f"over_limit is {' or '.join(OVER_LIMIT)}, not {over_limit!r}")
    by_key: dict[str, list[str]] = {}
    for setting in dict.fromkeys(_listed(settings)):
        by_key.setdefault(setting.partition("=")[0].strip(), []).append(setting)
    origins = _origins(workload, clusters, workload.cluster_note if not slots else "")
    axes = [list(dict.fromkeys(_listed(values) or [None])) for values in (slots, pickers, backfills, loads)]
    count = len(origins) * math.prod(map(len, (*axes, *by_key.values())))
    most = min(MAX_VARIANTS, MAX_JOBS_IN_ALL // max(1, len(workload.jobs)))
    if count > most:
        raise InputError(f"that makes {count:,} variants, and the limit for these jobs is {most}; give fewer")
    if wrong := [load for load in loads if not MIN_LOAD <= load <= MAX_LOAD]:
        raise InputError(f"a load is from {MIN_LOAD:g} to {MAX_LOAD:g}, not {wrong[0]:g}; 2 is twice as busy")
    split = over_limit == "split"
    delay_ns = parse_duration(start_delay if isinstance(start_delay, str) else f"{start_delay:f}")

    variants, words = [], []
    for cluster_name, origin in origins.items():
        base = _with_names(workload, origin) if any(re.match(_NAMING, key) for key in by_key) else origin
        for (pool, picker, backfill, load), chosen in product(product(*axes), product(*by_key.values())):
            name, own = _picker_name(picker), None if isinstance(picker, str) else picker
            change = partial(_changed, slots=pool, picker=name, backfill=backfill)
            sets = (partial(_with_setting, setting=setting) for setting in chosen)
            changes = () if cluster_name else (change, *sets)
            cluster, load = change(base, settings=chosen), float(load or 1)
            variant = Variant("", cluster, origin, cluster_name, chosen, load, delay_ns, own, changes, split)
            if chosen and origin.hosts and (cluster_name or not workload.flat):
                unset = replace(variant, cluster=change(base), settings=(), changes=changes[:1])
                label = AS_IT_IS if unset.changes_nothing() else UNSET
                variant = replace(variant, unset=replace(unset, name=label))
            variants.append(variant)
            policy = [name.removeprefix("builtin_"), str(backfill).lower(), *map(_setting_name, chosen)]
            words.append([cluster_name, f"{pool} slots", *policy, f"load {load:g}"])
    return _named(variants, words, _listed(names))


class Choices(TypedDict, total=False):
    """The arguments of `grid`, one of each."""

    slots: int | None
    picker: str | OwnPicker | None
    backfill: str | None
    settings: Sequence[str]
    load: float
    start_delay: str | float
    over_limit: str


def one_variant(workload: Workload, cluster: ClusterSource | None, choices: Choices) -> Variant:
    axes = {"slots": "slots", "picker": "pickers", "backfill": "backfills", "load": "loads"}
    given: dict[str, Any] = {"clusters": None if cluster is None else [cluster]}
    for name, value in choices.items():
        given[axes.get(name, name)] = [value] if name in axes and value is not None else value
    variants = grid(workload, **{name: value for name, value in given.items() if value is not None})
    if len(variants) > 1:
        raise InputError("the settings give one key several values; pass them to grid() and compare()")
    return variants[0]


def load_clusters(sources: Clusters, beside: str = "") -> dict[str, Cluster]:
    """Return clusters under the names given, or else under those of their files.

    A slurm.conf takes its accounts and QOS from the collected folder `beside`.
    """
    if not isinstance(sources, Mapping):
        sources = {
            f"cluster {number}" if isinstance(source, Cluster) else os.fspath(source): source
            for number, source in enumerate(_listed(sources), 1)
        }
        short = {os.path.basename(name.rstrip("/")): source for name, source in sources.items()}
        sources = short if len(short) == len(sources) else sources
    read = partial(load_any_cluster, beside=beside)
    return {name: one if isinstance(one, Cluster) else read(one) for name, one in sources.items()}


def with_load(workload: Workload, load: float) -> Workload:
    """Return a workload whose jobs arrive, and events happen, `load` times as fast from the first job on."""
    if load == 1 or not workload.jobs:
        return workload
    first_ns, parts = workload.jobs[0].submit_ns, 1_000_000
    divisor = round(load * parts)

    def scaled(at_ns: int) -> int:
        return first_ns + (at_ns - first_ns) * parts // divisor

    def bound(at_ns: int) -> int:
        return at_ns if at_ns in (0, NEVER) else scaled(at_ns)

    jobs = []
    for job in workload.jobs:
        submit_ns = scaled(job.submit_ns)
        begin_ns = job.begin_ns and max(0, job.begin_ns + submit_ns - job.submit_ns)
        jobs.append(replace(job, submit_ns=submit_ns, begin_ns=begin_ns))
    events = [(scaled(at_ns), event) for at_ns, event in workload.events]
    arrival_ns = workload.arrival_ns and list(map(scaled, workload.arrival_ns))
    if max([jobs[-1].submit_ns, *(arrival_ns or ()), *(at_ns for at_ns, _ in events)]) > NEVER * 9 // 10:
        raise InputError(f"at a load of {load:g} the jobs arrive past the year 2100; give a higher one")
    begin_ns, end_ns = map(bound, workload.period_ns)
    reservations = tuple(
        replace(one, start_ns=max(0, bound(one.start_ns)), end_ns=bound(one.end_ns))
        for one in workload.reservations
    )
    moved = replace(workload, jobs=jobs, events=events, arrival_ns=arrival_ns, reservations=reservations)
    return replace(moved, real_start_ns=None, period_ns=(begin_ns, end_ns))


def _listed(values: Sequence[Any]) -> Sequence[Any]:
    if isinstance(values, str):
        raise InputError(f"a grid takes a list of alternatives: write [{values!r}]")
    return values


def _origins(workload: Workload, sources: Clusters, note: str) -> dict[str, Cluster]:
    """Return the clusters by name. One that gives a policy and no hosts gets the workload's, and `note`."""
    origins = load_clusters(sources, workload.folder) or {"": workload.own_cluster()}
    for name, cluster in origins.items():
        if not cluster.hosts:
            notes = (*cluster.notes, note) if note else cluster.notes
            stand_in = note if is_pool(workload.hosts) and (name or workload.cluster_note) else None
            origins[name] = replace(cluster, hosts=workload.hosts, notes=notes, stand_in=stand_in)
    return origins


def _with_names(workload: Workload, cluster: Cluster) -> Cluster:
    """Add the queues, QOS and projects that only the jobs name, so that a setting can be about one."""
    fitted, cluster = fit_names(replace(workload, events=[]), cluster)
    added = [note for note in fitted.assumptions if note not in workload.assumptions]
    return replace(cluster, notes=(*cluster.notes, *added))


def _changed(
    cluster: Cluster, slots: int | None, picker: str, backfill: str | None, settings: Sequence[str] = ()
) -> Cluster:
    # Another picker has no use for what a recording of format 1 keeps for its own.
    chosen: dict[str, object] = {"job_pick_plugin": picker, "order_by_attributes": True} if picker else {}
    if backfill is not None:
        chosen["backfill"] = read_backfill(backfill)
    cluster = replace(cluster, config=replace(cluster.config, **chosen))
    if slots is not None:
        if not 0 < slots <= MAX_SLOTS:
            raise InputError(f"a pool has from 1 to {MAX_SLOTS:,} slots, not {slots}")
        queues = tuple(replace(one, hosts=()) for one in cluster.config.queues)
        config = replace(cluster.config, queues=queues)
        cluster = replace(cluster, config=config, hosts=(HostSpec(POOL, slots),), stand_in=None)
    for setting in settings:
        cluster = _with_setting(cluster, setting)
        for key, value in chosen.items():
            if getattr(cluster.config, key) != value:
                raise InputError(f"--set {setting} contradicts the choice of {value}; give only one of them")
    kept = [
        f"The queue {queue.name} keeps its own picker, {queue.job_pick_plugin}."
        for queue in cluster.config.queues
        if picker and queue.job_pick_plugin not in ("", picker)
    ]
    return replace(cluster, notes=(*cluster.notes, *kept))


def _with_setting(cluster: Cluster, setting: str) -> Cluster:
    from xce.slurm.settings import with_setting  # a plain run does without it

    return with_setting(cluster, setting)


def _picker_name(picker: str | OwnPicker | None) -> str:
    if picker is None or isinstance(picker, str):
        return picker or ""
    unnamed = type(picker).__name__ if isinstance(picker, Picker) else "own"
    return str(getattr(picker, "__name__", unnamed)).strip("<>")


def _setting_name(setting: str) -> str:
    if count := re.fullmatch(r"hosts\.(?:(.+)\.)?count *= *(.+)", setting):
        noun = "host" if count[2].lstrip("+-") == "1" else "hosts"
        return " ".join(filter(None, (count[2], count[1], noun)))
    return setting.removeprefix("scheduler.").removeprefix("queues.")


def _named(variants: list[Variant], words: list[list[str]], names: Sequence[str]) -> list[Variant]:
    """Name each variant as given, or by its words that not all share, or by its settings or policy."""
    if names and not len(names) == len({name.strip() for name in names} - {""}) == len(variants):
        raise InputError(f"give {counted(len(variants), 'different name')}: one for each variant, in order")
    differing = [index for index, column in enumerate(zip(*words, strict=True)) if len(set(column)) > 1]
    named: dict[str, Variant] = {}
    for number, (variant, own) in enumerate(zip(variants, words, strict=True), 1):
        config = variant.cluster.config
        policy = [config.job_pick_plugin.removeprefix("builtin_"), config.backfill.value]
        parts = [own[index] for index in differing] or list(map(_setting_name, variant.settings)) or policy
        name = names[number - 1] if names else " / ".join(parts)
        name += f" ({number})" if name in named or name in (AS_IT_RAN, AS_IT_IS, UNSET) else ""
        named[name] = replace(variant, name=name)
    return list(named.values())
