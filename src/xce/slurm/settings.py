"""`--set KEY=VALUE` with Slurm's own names: a key of slurm.conf or of its SchedulerParameters, or
`partition.NAME.KEY`, `qos.NAME.KEY`, `account.NAME.KEY` or `user.NAME.KEY`. Any other key is XCE's.

The change is made to what Slurm said, and that is read again. Whatever then differs is carried over to the
cluster, which keeps the changes that other options have made to it.
"""

import json
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from xce.config.cluster import Cluster, check_cluster
from xce.text.wording import blaming


def with_setting(cluster: Cluster, setting: str) -> Cluster:
    """Return a cluster with one `KEY=VALUE` changed, or blame the option that gave it."""
    from xce.config import settings  # these are slow to import, and most runs set nothing
    from xce.slurm.cluster import SlurmCluster, read_site
    from xce.slurm.edits import edited

    with blaming(f"--set {setting[:80]}"):
        key, equals, value = map(str.strip, setting.partition("="))
        own = cluster.site if isinstance(cluster, SlurmCluster) else None
        if equals and (site := edited(own, key, value.strip("\"'"))) and own:
            before, after = read_site(own), read_site(site)
            notes = (*cluster.notes, *(note for note in after.notes if note not in before.notes))
            merged: Cluster = replace(_merged(before, after, cluster), site=site, notes=notes)
            check_cluster(merged)
            return merged
    return settings.with_setting(cluster, setting)


def _merged(before: Any, after: Any, present: Any) -> Any:
    """Return `present` with the changes that lead from `before` to `after`."""
    if before == after:
        return present
    if present == before or not type(before) is type(after) is type(present):
        return after
    if isinstance(after, Struct):
        return replace(present, **_merged(asdict(before), asdict(after), asdict(present)))
    if isinstance(after, dict):
        kept = {key: value for key, value in present.items() if key in after or key not in before}
        changed = (key for key in after if before.get(key) != after[key])
        return kept | {key: _merged(before.get(key), after[key], present.get(key)) for key in changed}
    if isinstance(after, tuple) and all(hasattr(each, "name") for each in (*before, *after, *present)):
        by_name = ({each.name: each for each in side} for side in (before, after, present))
        return tuple(_merged(*by_name).values())
    if isinstance(after, str) and after.startswith("{"):  # a picker's parameters
        return json.dumps(_merged(*map(json.loads, (before, after, present))), sort_keys=True)
    return after
