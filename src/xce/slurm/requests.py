"""What a job asked for, as far as its row tells, and otherwise what it was given."""

import re
from typing import NamedTuple

from msgspec import Struct

from xce.core.model.specs import MAX_GPUS
from xce.errors import InputError
from xce.slurm import values
from xce.slurm.submitline import UNMODELLED, Options
from xce.text.units import MAX_AMOUNT
from xce.workloads import cells
from xce.workloads.workload import DEFAULT_MEM, Needs

_PER_CPU_FLAGS_MIB = (1 << 63, 1 << 31)  # some versions print the flag as part of the size
_MOST_NAMED = 32  # in --nodelist or --exclude


class _Cells(NamedTuple):
    nodes: str
    asked_nodes: str
    cpus: str
    asked_cpus: str
    reqmem: str
    tres: str
    asked_tres: str
    gres: str  # for the whole job
    asked_gres: str  # for each node
    constraints: str


class Size(Struct, frozen=True, gc=False):
    slots: int  # that it held
    billing: int  # what a second of it adds to usage
    needs: Needs
    resreq: str
    doubts: tuple[str, ...]


def job_size(texts: tuple[str, ...], chosen: frozenset[tuple[str, str]]) -> Size:
    """Read a row's cells, with the options of its submit line that bear on its size."""
    row, options = _Cells(*texts), Options(chosen)
    given, asked = values.parse_tres(row.tres), values.parse_tres(row.asked_tres)
    doubts = [f"not modelled: --{name}" for name in UNMODELLED if name in options]
    if any(text.endswith("+") for text in row):
        doubts.append("its resources are cut short, so GPUs or memory may be missed (sacct -P cuts nothing)")
    # From 1,000 up sacct may round a count to 1.50K, but never in the TRES.
    asked_slots = _count(asked.get("cpu"), row.asked_cpus)
    held = _count(given.get("cpu"), row.cpus) or asked_slots
    asked_hosts = _count(asked.get("node"), row.asked_nodes)
    hosts = max(1, min(held, _count(given.get("node"), row.nodes) or asked_hosts))
    exclusive = options.get("exclusive") == ""
    least = max(asked_slots, hosts) if asked_slots else held
    slots = least if exclusive else held
    tres = given | asked if exclusive else asked | given
    gpus, model = _gpus(row, tres, asked, options, hosts, doubts)
    # Slurm chose the number of hosts if it gave more than the least, or if only tasks were asked for.
    by_tasks = asked_hosts == 1 and "nodes" not in options and options.get("ntasks", "1") != "1"
    split_freely = slots > 1 and "ntasks-per-node" not in options
    divisible = split_freely and not gpus and options.get("cpus-per-task", "1") == "1"
    anywhere = divisible and (by_tasks or 0 < asked_hosts < hosts)
    uneven = split_freely and 1 < hosts < slots and not anywhere

    mem_mib = values.size_mib(tres["mem"]) if "mem" in tres else _requested_mib(row.reqmem, slots, hosts)
    if mem_mib > MAX_AMOUNT:
        raise InputError("the job's memory is too large to be true")
    grew = "mem" in asked and "mem" in given and asked["mem"] != given["mem"] and slots == asked_slots
    one_task = options.get("cpus-per-task") == str(slots) and not (exclusive or gpus or mem_mib % slots)
    per_slot = (anywhere or uneven or one_task) and not (grew or "mem" in options or row.reqmem.endswith("n"))
    if given and "mem" not in given and not row.tres.endswith("+"):
        mem_mib = 0  # the site does not allocate memory
    elif per_slot:
        mem_mib = mem_mib // slots or DEFAULT_MEM
    else:
        mem_mib = -(-mem_mib // (asked_hosts if exclusive and asked_hosts else hosts)) or DEFAULT_MEM
    select = _select(row.constraints.strip() or options.get("constraint", ""), options, hosts, doubts)
    span, shared = 0 if anywhere else hosts, _licenses(tres, options)
    needs = Needs(slots, least, span, uneven, exclusive, mem_mib, per_slot, gpus, model, select, shared)
    billing = values.count(given.get("billing", ""), MAX_AMOUNT) or held
    return Size(held, billing, needs, needs.resreq(), tuple(doubts))


def _count(*texts: str | None) -> int:
    """Return the first of these counts that is there, and not 0."""
    for text in texts:
        if text and (count := values.count(text)):
            return count
    return 0


def _gpus(
    row: _Cells, tres: dict[str, str], asked: dict[str, str], options: Options, hosts: int, doubts: list[str]
) -> tuple[int, str]:
    """Return how many GPUs the job has in all, and their model if it asked for one."""
    each = row.asked_gres or options.get("gres", "")
    each = f"gpu:{options['gpus-per-node']}" if "gpus-per-node" in options else each
    whole = f"gpu:{options['gpus']}" if "gpus" in options else ""
    gpus = (
        _count(tres.get("gres/gpu"))
        or sum(_count(amount) for name, amount in tres.items() if name.startswith("gres/gpu:"))
        or len(values.gpu_models(row.gres))
        or len(values.gpu_models(whole))
        or len(values.gpu_models(each)) * hosts
    )
    if re.search(r"(?m)^gres/(?!gpu(:|$|mem$|util$))", "\n".join(tres)):
        doubts.append("not modelled: generic resources other than GPUs")
    named = values.gpu_models(f"{each},{whole},gpu:{options.get('gpus-per-task', 0)}")
    models = {*named, *(name[9:] for name in asked or tres if name.startswith("gres/gpu:"))} - {""}
    if len(models) != 1 or not gpus:
        return min(gpus, MAX_GPUS * hosts), ""
    if not (asked or named):
        doubts.append("there is no ReqTRES column: a job asks for the model of GPU that it got")
    return min(gpus, MAX_GPUS * hosts), re.sub(r"[^\w.+-]", "_", models.pop())


def _select(constraints: str, options: Options, hosts: int, doubts: list[str]) -> str:
    """Return a constraint such as `ib&(amd|intel)`, and the hosts that the job named, as an expression."""
    parts = []
    if constraints.lower() not in (*cells.MISSING, "(null)"):
        if expression := values.constraint(constraints):
            parts.append(expression)
        else:
            doubts.append("not modelled: constraints with counts")
    for option, test, joint in (("nodelist", "==", " || "), ("exclude", "!=", " && ")):
        if option in options:
            names = values.host_names(options[option])
            if 0 < len(names) <= _MOST_NAMED and (option == "exclude" or len(names) >= hosts):
                parts.append(joint.join(f"hname {test} '{name}'" for name in names))
            else:
                doubts.append(f"not modelled: --{option} of many hosts, or of only some of the job's")
    return " && ".join(f"({part})" if len(parts) > 1 else part for part in parts)


def _licenses(tres: dict[str, str], options: Options) -> tuple[tuple[str, int], ...]:
    tracked = ",".join(f"{name[8:]}:{amount}" for name, amount in tres.items() if name.startswith("license/"))
    return tuple(values.licenses(tracked or options.get("licenses", "")).items())


def _requested_mib(reqmem: str, slots: int, hosts: int) -> int:
    """Read ReqMem as a total: it ends in `c` for each CPU, in `n` for each node, and else is one already."""
    plain = reqmem.strip().lower()
    if plain in cells.MISSING or plain.endswith(("?", "+")):
        return 0
    each_mib = values.size_mib(plain.rstrip("cn"))
    for flag_mib in _PER_CPU_FLAGS_MIB:
        if each_mib >= flag_mib:
            return (each_mib - flag_mib) * slots
    return each_mib * {"c": slots, "n": hosts}.get(plain[-1], 1)
