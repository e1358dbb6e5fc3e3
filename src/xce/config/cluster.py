"""A cluster file as a whole: the policy, and for simulation the hosts.

What is returned has been checked, except for the names of pickers, which only a registry knows.
"""

import re
from os import PathLike

from msgspec import Struct
from msgspec.structs import replace

from xce.config.keys import TABLE, TEXT, Table, allow_only, check_known, named, read_table, read_value
from xce.config.reservations import OUTAGES, read_outages, write_reservations
from xce.config.tables import POLICY_TABLES, read_config, read_hosts, write_config, write_hosts
from xce.core.model.config import Config, Reservation, check_references
from xce.core.model.specs import HostSpec
from xce.errors import InputError
from xce.text.terminal import printable
from xce.text.units import parse_size
from xce.text.wording import blaming, suggest

MAX_FILE_CHARACTERS = 4 << 20
TABLES = (*POLICY_TABLES, "hosts", "simulation")

# tomllib takes quadratic time and memory over the parts of a dotted key.
_LONG_DOTTED_KEY = r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}"""
_NOTHING = Config()


class DefaultMem(Struct, frozen=True):
    mem_mib: int
    per_slot: bool  # else per host


_DEFAULT_MEM = TEXT._replace(
    read=lambda text: DefaultMem(parse_size(text.strip().removesuffix("/slot")), "/slot" in text),
    write=lambda default: f"{default.mem_mib}M{'/slot' * default.per_slot}",
)


class Cluster(Struct, frozen=True):
    config: Config
    hosts: tuple[HostSpec, ...] = ()
    default_mem: dict[str, DefaultMem] = {}  # by queue, for the jobs of a Slurm history that name none
    notes: tuple[str, ...] = ()  # what its file says that is not modelled, or only roughly
    # Slurm's settings, each with the field and value of the jobs that it touches; ("", ""): all
    unmodelled: dict[str, tuple[str, str]] = {}
    outages: tuple[Reservation, ...] = ()  # when hosts take no new job, in a simulation
    stand_in: str | None = None  # if its one pool stands in for unknown hosts: the note that says so, or ""


def load_cluster(path: str | PathLike[str]) -> Cluster:
    with open(path, encoding="utf-8-sig", errors="backslashreplace") as file:
        return parse_cluster(file.read(MAX_FILE_CHARACTERS + 1), str(path))


def parse_cluster(text: str, source_name: str) -> Cluster:
    with blaming(source_name):
        document = parse_toml(text)
        allow_only(document, TABLES, "")
        cluster = Cluster(read_config(document), read_hosts(document.get("hosts", {})))
        cluster = with_simulation(cluster, document)
        check_cluster(cluster)
    return cluster


def dump_cluster(cluster: Cluster) -> str:
    """Return the TOML of a cluster."""
    from textwrap import TextWrapper

    import tomli_w

    hosts = {"hosts": write_hosts(cluster.hosts)} if cluster.hosts else {}
    notes = [*cluster.notes, *(f"Not modelled: {each}" for each in cluster.unmodelled)]
    wrapper = TextWrapper(100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    comments = "".join(f"# {line}\n" for note in notes for line in wrapper.wrap(printable(note)))
    tables = tomli_w.dumps(write_config(cluster.config) | hosts | write_simulation(cluster))
    return f"{comments}\n{tables}".lstrip()


def parse_toml(text: str) -> Table:
    import tomllib

    if len(text) > MAX_FILE_CHARACTERS:
        raise InputError(f"over the limit of {MAX_FILE_CHARACTERS >> 20} MiB; write hosts as ranges")
    try:
        if not re.search(_LONG_DOTTED_KEY, text):
            return tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"not valid TOML: {str(error)[:200]}") from None
    except RecursionError:
        pass
    raise InputError("nested too deeply; no key of a cluster file is more than four tables down")


def with_simulation(cluster: Cluster, document: Table) -> Cluster:
    """Return the cluster with what the table `simulation` says."""
    table = read_table(document.get("simulation", {}), {"default_mem": TABLE, "outages": TABLE}, "simulation")
    sizes = named(table.get("default_mem", {}), "simulation.default_mem")
    return replace(
        cluster,
        default_mem={queue: read_value(size, _DEFAULT_MEM, path) for queue, size, path in sizes},
        outages=read_outages(table.get("outages", {}), cluster.config.timezone),
    )


def write_simulation(cluster: Cluster) -> Table:
    sizes = {queue: _DEFAULT_MEM.write(default) for queue, default in cluster.default_mem.items()}
    outages = write_reservations(cluster.outages, cluster.config.timezone)
    tables = {name: table for name, table in (("default_mem", sizes), ("outages", outages)) if table}
    return {"simulation": tables} if tables else {}


def check_cluster(cluster: Cluster, before: Config = _NOTHING) -> None:
    """Check what the tables say of one another. A list of hosts that was there `before` may be emptied."""
    check_references(config := cluster.config)
    for host in cluster.hosts:
        for name in (*host.resources, *host.attributes):
            if name in config.resources:
                raise InputError(f"resources.{name}: the host {host.name} has its own {name}; rename one")
    check_known("simulation.default_mem", cluster.default_mem, [one.name for one in config.queues], "queue")
    names = dict.fromkeys(host.name for host in cluster.hosts)
    checked = {(), *(queue.hosts for queue in before.queues), *(one.hosts for one in before.reservations)}
    listing = ("queues", config.queues), ("reservations", config.reservations), (OUTAGES, cluster.outages)
    for table, entries in listing:
        for entry in entries:
            if names and entry.hosts not in checked and names.keys().isdisjoint(entry.hosts):
                hint = suggest(entry.hosts[0], names)
                raise InputError(f"{table}.{entry.name}.hosts: the cluster has none of these hosts; {hint}")
