"""Turns the grants of a job that holds hosts back into a placement.

Its demand may no longer tell what it holds: its queue has a new default requirement, or a host that it had
whole has grown. Memory and GPUs then count as they were granted, so that no other job is given them.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from xce.core.demand import Demand
from xce.core.hosts import Hosts
from xce.core.model.specs import WHOLE, HostGrant
from xce.core.placement import Placement
from xce.core.resreq import Usage


def placement_of(
    demand: Demand, grants: Sequence[HostGrant], hosts: Hosts, held: int, claiming: bool
) -> Placement:
    """Return the placement that these grants tell of, and mark its counted GPUs as busy.

    Hosts that are `held` whole already go in no set. Nor do those of a claim, whose GPUs are its victims'.
    """
    whole: dict[int, int] = {}  # by slots
    parts: list[HostGrant] = []
    for grant in grants:
        host = hosts.by_name[grant.host]
        member = 1 << host.bit
        if 0 < grant.slots == host.total.slots and not (claiming or held & member):
            whole[grant.slots] = whole.get(grant.slots, 0) | member
            held |= member
            host.busy_gpus.difference_update(grant.gpus)
        else:
            parts.append(grant)
    placement = Placement(demand if claiming else _covering(demand, parts, hosts))
    for grant in parts:
        host = hosts.by_name[grant.host]
        part = placement.add(host.bit, grant.slots)
        if not hosts.by_card:
            host.busy_gpus.update(() if claiming else grant.gpus)
        elif grant.gpus:
            part.cards = [(grant.gpu_part or WHOLE) * (at in grant.gpus) for at in range(host.total.gpus)]
    for slots, members in whole.items():
        placement.add_whole(members, members.bit_count(), slots)
    return placement


def _covering(demand: Demand, grants: list[HostGrant], hosts: Hosts) -> Demand:
    """Return this demand, or one that counts all that is in these grants if it would count less."""
    more: dict[str, Usage] = {}
    for name in ("mem", "gpus"):
        for grant in grants:
            if _granted(name, grant) > (0 if demand.exclusive else demand.amount(name, grant.slots)):
                more[name] = _usage(name, grants)
                break
    if not more:
        return demand
    rusage = (*[usage for usage in demand.resreq.rusage if usage.name not in more], *more.values())
    resreq = replace(demand.resreq, rusage=rusage, exclusive=False)
    return Demand(demand.slots, resreq, demand.filter, demand.closures, hosts)


def _usage(name: str, grants: list[HostGrant]) -> Usage:
    per_slot = _granted(name, grants[0]) // max(grants[0].slots, 1)
    if all(_granted(name, grant) == per_slot * grant.slots for grant in grants):
        return Usage(name, per_slot, True)
    return Usage(name, max([_granted(name, grant) for grant in grants]), False)


def _granted(name: str, grant: HostGrant) -> int:
    return grant.mem_mib if name == "mem" else 0 if grant.gpu_part else len(grant.gpus)
