"""A cluster file as a whole: the policy, and for simulation the hosts.

What is returned has been checked, except for the names of pickers, which only a registry knows.
"""

import re
from os import PathLike

from msgspec import Struct

from xce.config.hosts import read_hosts, write_hosts
from xce.config.policy import read_config, write_config
from xce.config.section import Section, Table, suggest
from xce.core.config import Config
from xce.core.specs import HostSpec
from xce.errors import InputError

MAX_FILE_CHARACTERS = 4 << 20
TABLES = ("scheduler", "resources", "projects", "queues", "hosts")

# tomllib takes quadratic time and memory over the parts of a dotted key.
_LONG_DOTTED_KEY = r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}"""


class Cluster(Struct, frozen=True):
    config: Config
    hosts: tuple[HostSpec, ...] = ()


def load_cluster(path: str | PathLike[str]) -> Cluster:
    with open(path, encoding="utf-8-sig", errors="backslashreplace") as file:
        return parse_cluster(file.read(MAX_FILE_CHARACTERS + 1), str(path))


def parse_cluster(text: str, source_name: str) -> Cluster:
    try:
        document = Section(parse_toml(text))
        document.allow_only(TABLES)
        cluster = Cluster(read_config(document), read_hosts(document.section("hosts")))
        check_cluster(cluster)
    except InputError as error:
        raise InputError(f"{source_name}: {error}") from None
    return cluster


def dump_cluster(cluster: Cluster) -> str:
    """Return the TOML of a cluster."""
    import tomli_w

    hosts = {"hosts": write_hosts(cluster.hosts)} if cluster.hosts else {}
    return tomli_w.dumps(write_config(cluster.config) | hosts)


def with_setting(cluster: Cluster, setting: str) -> Cluster:
    """Return a cluster with one `KEY=VALUE` changed."""
    from xce.config.settings import apply_setting

    try:
        return apply_setting(cluster, setting)
    except InputError as error:
        raise InputError(f"--set {setting[:80]}: {error}") from None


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


def check_cluster(cluster: Cluster) -> None:
    """Check what the policy and the hosts say of each other."""
    for host in cluster.hosts:
        for name in (*host.resources, *host.attributes):
            if name in cluster.config.resources:
                raise InputError(f"resources.{name}: the host {host.name} has its own {name}; rename one")
    names = dict.fromkeys(host.name for host in cluster.hosts)
    for queue in cluster.config.queues:
        if names and queue.hosts and names.keys().isdisjoint(queue.hosts):
            hint = suggest(queue.hosts[0], list(names)[:1000])
            raise InputError(f"queues.{queue.name}.hosts: the cluster has none of these hosts; {hint}")
