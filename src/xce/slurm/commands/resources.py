"""What Slurm's options ask for, as slots and a requirement.

A job's hosts have equal parts, unless its tasks need no GPU and may go anywhere. The cluster is asked about
its hosts only where the options name some, or leave their number to be chosen.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from functools import cached_property
from operator import ge
from typing import TYPE_CHECKING, Final

from xce.client import Client
from xce.core.model.specs import BUILT_IN_RESOURCES
from xce.slurm.commands import amounts
from xce.slurm.commands.amounts import BAD_GRES
from xce.slurm.commands.job_options import MEMORY
from xce.slurm.commands.program import Failure, Rejected, say
from xce.slurm.commands.syntax import Options, Syntax, items

if TYPE_CHECKING:
    from xce.core.model.config import Config, Reservation
    from xce.wire.requests import HostInfo, HostList

UNAVAILABLE: Final = "Requested node configuration is not available"
_NOT_YET: Final = {"use-min-nodes", "hold", "begin", "dependency", "array", "reservation"}
_LONGEST_NAMES: Final = 3900  # leaves room for the rest of a requirement
_WORD: Final = "[a-z0-9.]+"  # of a GPU's model


class Counts:
    """The numbers that a job or a step is given. Each is 0 if it is not."""

    def __init__(self, syntax: Syntax, options: Options) -> None:
        names = ("ntasks", "cpus-per-task", "ntasks-per-node", "cpus-per-gpu", "ntasks-per-gpu", "mincpus")
        numbers = [amounts.count(options, name) for name in names]
        self.tasks, self.per_task, self.per_host, self.slots_per_gpu, self.per_gpu, self.least_slots = numbers
        self.least_hosts, self.most_hosts = amounts.node_range(options.get("nodes", ""))
        file = options.get("nodefile")
        self.named = amounts.hosts(os.path.join(".", file) if file else options.get("nodelist", ""))
        self.excluded = amounts.hosts(options.get("exclude", ""))
        gres = [amounts.resource(each) for each in items(options.get("gres", "")) if each.lower() != "none"]
        self.others = {name: amount for name, _, amount in gres if name != "gpu"}
        gpus = {"gres": [each for each in gres if each[0] == "gpu"]} | {
            name: [amounts.resource(f"gpu:{each}") for each in items(options.get(name, ""))]
            for name in ("gpus", "gpus-per-node", "gpus-per-task")
        }
        models = {model for some in gpus.values() for _, model, _ in some} - {""}
        if len(models) > 1:
            raise Failure("GPUs of several models in one job are not supported by XCE")
        self.model = min(models, default="")
        totals = (sum(amount for *_, amount in some) for some in gpus.values())
        of_gres, self.gpus, per_node, self.gpus_per_task = totals
        self.gpus_per_host = per_node or of_gres
        if self.most_hosts and len(self.named) > self.most_hosts:
            raise Failure(f"invalid number of nodes (-N {len(self.named)}-{self.most_hosts})")
        self.least_hosts = max(self.least_hosts, len(self.named))
        if not self.most_hosts and self.gpus and self.gpus_per_host:
            self.least_hosts = self.most_hosts = -(-self.gpus // self.gpus_per_host)
        self.tasks = self.tasks or self._implied_tasks()
        if 0 < self.tasks < self.least_hosts:
            problem = f"can't run {self.tasks} processes on {self.least_hosts} nodes"
            say(syntax.program, f"Warning: {problem}, setting nnodes to {self.tasks}")
            self.least_hosts = self.most_hosts = self.tasks
            del self.named[self.tasks :]

    def _implied_tasks(self) -> int:
        hosts = self.least_hosts or 1
        by_gpus = self.gpus // self.gpus_per_task if self.gpus_per_task else 0
        return self.per_host * hosts or self.per_gpu * (self.gpus or self.gpus_per_host * hosts) or by_gpus

    def tasks_on_each(self, hosts: int) -> int:
        return -(-self.tasks // hosts) or 1

    def gpus_on_each(self, hosts: int) -> int:
        for_tasks = -(-self.tasks_on_each(hosts) // self.per_gpu) if self.per_gpu else 0
        by_task = self.gpus_per_task * self.tasks_on_each(hosts)
        return self.gpus_per_host or by_task or -(-self.gpus // hosts) or for_tasks


class Resources:
    def __init__(self, syntax: Syntax, options: Options, client: Client) -> None:
        self._options, self._client = options, client
        self.counts = counts = Counts(syntax, options)
        self.memory = {name: amounts.size_mib(options, name) for name in MEMORY}
        whose = options.get("exclusive")
        self.exclusive = whose in ("", "exclusive")
        if whose in ("user", "mcs"):
            syntax.ignore(f"--exclusive={whose}", "a host is shared with anyone or with no one")
        elif "exclusive" in options and not self.exclusive:
            raise amounts.invalid("exclusive")
        if counts.least_hosts > len(counts.named) > 0:
            raise Failure("--nodelist with only some of a job's hosts is not supported by XCE")
        if 0 < counts.gpus < counts.least_hosts:
            raise Failure(f"--gpus is less than --nodes\n{BAD_GRES}")
        self._select = " && ".join(filter(None, (self._features(), self._names())))
        self._wants_gpus = bool(counts.gpus_on_each(1))
        if any(name in options and not size for name, size in self.memory.items()):  # all of it
            sizes = {host.spec.resources.get("mem", 0) for host in self._eligible}
            self.exclusive |= len(sizes) != 1
            self.memory["mem"] = sizes.pop() if len(sizes) == 1 else 0
        self.hosts = self._host_count()  # 0: any number
        if self.hosts != 1 and "[" in options.get("constraint", "") and "|" in options["constraint"]:
            raise Failure("--constraint with [a|b] on several hosts is not supported by XCE; name a or b")
        self.slots, self._span = self._layout()

    def resreq(self) -> str:
        counts, hosts = self.counts, self.hosts or 1
        gpus = counts.gpus_on_each(hosts)
        by_slot = counts.gpus_per_task and not counts.gpus_per_host and self.slots == counts.tasks
        mem_mib = self.memory["mem"] or self.memory["mem-per-gpu"] * gpus
        per_slot_mib = self.memory["mem-per-cpu"]
        usage = {
            "mem": f"{per_slot_mib}M/slot" if per_slot_mib else mem_mib and f"{mem_mib}M",
            "gpus": f"{counts.gpus_per_task}/slot" if by_slot and "overcommit" not in self._options else gpus,
            **self._site_resources(),
        }
        sections = {
            "span": self._span,
            "select": self._select,
            "rusage": ", ".join(f"{name}={amount}" for name, amount in usage.items() if amount),
            "gpu": f'model="{counts.model}"' if counts.model and gpus else "",
        }
        return " ".join(f"{name}[{text}]" for name, text in sections.items() if text)

    @cached_property
    def config(self) -> Config:
        return self._client.queues().config

    @cached_property
    def reservation(self) -> Reservation | None:
        if not (name := self._options.get("reservation")):
            return None
        for each in self.config.reservations:
            if each.name == name and (each.users or each.projects):
                return each
        raise Rejected("Requested reservation is invalid")

    @cached_property
    def _listing(self) -> HostList:
        return self._client.hosts()

    @cached_property
    def _eligible(self) -> list[HostInfo]:
        """The hosts of the job's first queue that its constraints allow."""
        name = self._options.get("partition", "").split(",")[0] or self.config.queues[0].name
        queue = next((each for each in self.config.queues if each.name == name), self.config.queues[0])
        names = set(queue.hosts)
        found = [host for host in self._listing.hosts if not names or host.spec.name in names]
        if text := f"select[{self._select}]" if self._select else queue.resreq:
            from xce.core.resreq import parse_resreq, selects

            select = parse_resreq(text).select
            found = [host for host in found if select is None or selects(select, host.spec)]
        return found

    def _host_count(self) -> int:
        counts = self.counts
        least = max(counts.least_hosts, -(-counts.tasks // counts.per_host) if counts.per_host else 0)
        most = len(counts.named) or counts.most_hosts
        if least > most > 0:
            cause = f"{counts.tasks} tasks at {counts.per_host} a host need {least} hosts"
            raise Rejected(UNAVAILABLE, cause)
        if counts.per_host or least == most > 0:
            return least
        if most and not self._options.keys() & _NOT_YET:  # of a range, as many as could start now
            free = self._room(now=True)
            for hosts in range(min(most, free.total(), counts.tasks or most, counts.gpus or most), least, -1):
                if self._fits(hosts, free):
                    return hosts
        if (counts.tasks <= 1 and counts.gpus <= 1) or "overcommit" in self._options:
            return least or 1
        if self._is_divisible() and not least:
            return 0
        room = self._room(now=False)
        numbers = range(least or 1, min(most or room.total(), counts.tasks or counts.gpus) + 1)
        return next((hosts for hosts in numbers if self._fits(hosts, room)), least or 1)

    def _room(self, now: bool) -> Counter[tuple[int, ...]]:
        """Count the hosts that the job could use by their slots, memory and GPUs: in all, or free now."""
        words = set(re.findall(_WORD, self.counts.model.lower()))
        return Counter(
            tuple(
                ({"slots": host.spec.slots} | host.spec.resources).get(name, 0) - now * host.used.get(name, 0)
                for name in BUILT_IN_RESOURCES
            )
            for host in self._eligible
            if not words or any(words <= set(re.findall(_WORD, gpu.model.lower())) for gpu in host.spec.gpus)
            if not now or (host.state == "open" and not (self.exclusive and host.jobs))
        )

    def _fits(self, hosts: int, room: Counter[tuple[int, ...]]) -> bool:
        slots, gpus, memory = self._slots_on_each(hosts), self.counts.gpus_on_each(hosts), self.memory
        needs = slots, memory["mem"] + memory["mem-per-cpu"] * slots + memory["mem-per-gpu"] * gpus, gpus
        return sum(count for kind, count in room.items() if all(map(ge, kind, needs))) >= hosts

    def _is_divisible(self) -> bool:
        counts = self.counts
        return counts.least_slots <= (counts.per_task or 1) and not (counts.per_host or self._wants_gpus)

    def _slots_on_each(self, hosts: int) -> int:
        counts = self.counts
        tasks = 1 if "overcommit" in self._options else counts.per_host or counts.tasks_on_each(hosts)
        for_gpus = 0 if counts.per_task else counts.slots_per_gpu * counts.gpus_on_each(hosts)
        return max(tasks * (counts.per_task or 1), for_gpus, counts.least_slots)

    def _layout(self) -> tuple[int, str]:
        counts, hosts = self.counts, self.hosts
        per_task = counts.per_task or 1
        unit = f", unit={per_task}" * (per_task > 1)
        if not hosts:
            return counts.tasks * per_task, f"any{unit}"
        each, tasks = self._slots_on_each(hosts), counts.tasks_on_each(hosts)
        if hosts == 1:
            return each, "hosts=1" * (each > 1)  # whatever its queue says
        if each == tasks * per_task and tasks > 1 and counts.least_slots <= per_task and not counts.per_host:
            if self._is_divisible():
                return counts.tasks * per_task, f"hosts={hosts}, uneven{unit}"
            if per_task == 1:
                return counts.tasks, f"hosts={hosts}"
            if -(-counts.tasks // tasks) == hosts:
                return counts.tasks * per_task, f"ptile={each}"
        return each * hosts, f"hosts={hosts}"

    def _features(self) -> str:
        if not (text := self._options.get("constraint", "").replace(" ", "")):
            return ""
        from xce.slurm import values

        if "*" in text:
            raise Failure("--constraint with a count of hosts is not supported by XCE")
        known = {name for host in self._listing.hosts for name in host.spec.attributes}
        unknown = [name for name in values.features(text) if values.attribute(name) not in known]
        if unknown or not (expression := values.constraint(text)):
            raise Rejected("Invalid feature specification")
        return f"({expression})"

    def _names(self) -> str:
        counts, reserved = self.counts, self.reservation.hosts if self.reservation else ()
        if not (counts.named or counts.excluded or reserved):
            return ""
        every = {host.spec.name for host in self._listing.hosts}
        if not every.issuperset((*counts.named, *counts.excluded)):
            raise Rejected("Invalid node name specified")
        allowed = every.intersection(counts.named or every, reserved or every).difference(counts.excluded)
        is_short = len(every - allowed) < len(allowed) and not counts.named
        if (counts.excluded and not (counts.named or reserved) and len(counts.excluded) < 100) or is_short:
            text = " && ".join(f"hname != '{name}'" for name in sorted(every - allowed))
        else:
            text = "(" + (" || ".join(f"hname == '{name}'" for name in sorted(allowed)) or "false") + ")"
        if len(text) > _LONGEST_NAMES:
            raise Failure("too many hosts are named, excluded or reserved; use a feature or a queue")
        return text

    def _site_resources(self) -> dict[str, int]:
        asked = dict(self.counts.others)
        if any(all(name not in host.spec.resources for host in self._listing.hosts) for name in asked):
            raise Failure(BAD_GRES)
        if text := self._options.get("licenses"):
            from xce.slurm.values import licenses

            for name, amount in licenses(text).items():
                spellings = [each for each in self._listing.shared if each.lower() in (name, name[8:])]
                if not spellings or amount > self._listing.shared[spellings[0]][1]:
                    raise Rejected("Invalid license specification")
                asked[spellings[0]] = amount
        return asked
