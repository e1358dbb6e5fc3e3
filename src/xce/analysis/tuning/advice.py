"""A search's answer as a change to the site's own files."""

import os
from difflib import unified_diff
from functools import reduce

from xce.config.cluster import Cluster, dump_cluster
from xce.slurm.advice import conf_diff, is_slurms, sacctmgr_commands
from xce.slurm.cluster import SlurmCluster
from xce.slurm.conf import MAX_BYTES
from xce.slurm.settings import with_setting
from xce.workloads.source import opened


def advice(before: Cluster, after: Cluster, settings: tuple[str, ...], source: str) -> str:
    """Say how to get from one cluster to the other, which `settings` make of it. `source` is its path."""
    if not (settings and isinstance(before, SlurmCluster)):
        return _toml_diff(before, after) if settings else ""
    theirs = [setting for setting in settings if is_slurms(before.site, setting)]
    start: Cluster = before
    half = reduce(with_setting, theirs, start) if len(theirs) < len(settings) else after
    assert isinstance(half, SlurmCluster)
    path, text = os.path.join(source, "slurm.conf") if os.path.isdir(source) else source, ""
    if os.path.isfile(path) and not before.site.from_scontrol:
        with opened(path) as file:
            text = file.text(MAX_BYTES)
    rest = _toml_diff(half, after)
    rest = rest and f"Slurm has no key for this, which XCE can run:\n{rest}"
    parts = [conf_diff(before, half, text), "\n".join(sacctmgr_commands(theirs)), rest]
    return "\n\n".join(filter(None, parts))


def _toml_diff(before: Cluster, after: Cluster) -> str:
    """Show each table that changes, with only the keys that do."""
    old, new = (_tables(Cluster(one.config, one.hosts, one.default_mem)) for one in (before, after))
    lines = []
    for header in old | new:
        rows = list(unified_diff(old.get(header, []), new.get(header, []), lineterm="", n=0))[2:]
        if rows or (header in old) != (header in new):
            sign = "+" if header not in old else "-" if header not in new else " "
            lines += [sign + header, *(row for row in rows if not row.startswith("@@"))]
    return "\n".join(["--- cluster.toml", "+++ cluster.toml", *lines]) if lines else ""


def _tables(cluster: Cluster) -> dict[str, list[str]]:
    blocks = (block.splitlines() for block in dump_cluster(cluster).split("\n\n"))
    return {block[0]: block[1:] for block in blocks if block}
