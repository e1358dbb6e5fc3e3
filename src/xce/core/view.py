"""What pickers may read of the cluster. Every answer is a copy."""

from collections import Counter
from typing import Final

from xce.core.backfill import Backfiller
from xce.core.jobs import Job, JobClass
from xce.core.model.answers import BackfillReservation
from xce.core.model.config import RESOURCES
from xce.core.model.specs import BUILT_IN_RESOURCES
from xce.core.picker import Cluster, JobView, view_of


class ClusterView(Cluster):
    def __init__(self, backfill: Backfiller) -> None:
        self._backfill: Final = backfill
        self._ledger: Final = backfill.ledger

    def total(self, queue: str = "") -> dict[str, int]:
        if queue and queue not in self._ledger.classes.queues:
            raise ValueError(f"there is no queue {queue!r}")
        allowed = self._ledger.classes.queues[queue].hosts if queue else None
        total = Counter(dict.fromkeys(RESOURCES, 0) | self._ledger.hosts.shared.others)
        for host in self._ledger.hosts.by_name.values():
            if host.spec.slots and (not allowed or host.name in allowed):
                total.update(host.spec.resources, slots=host.spec.slots, hosts=1)
        return dict(total)

    def free(self, host: str = "") -> dict[str, int]:
        hosts, left = self._ledger.hosts, self._ledger.free()
        if host and host not in hosts.by_name:
            raise ValueError(f"there is no host {host!r}")
        chosen = [hosts.by_name[host]] if host else [each for each in hosts.by_bit if each.available()]
        free = dict.fromkeys(BUILT_IN_RESOURCES, 0)
        for each in chosen:
            for name in ["slots", *each.total.others]:
                free[name] = free.get(name, 0) + max(left[each.bit].of(name), 0)
        shared = self._ledger.timeline.now.shared
        return free if host else free | {name: shared.of(name) for name in hosts.shared.others}

    def running(self) -> list[JobView]:
        return [view_of(allocation.job) for allocation in self._ledger.allocations()]

    def reservations(self) -> list[BackfillReservation]:
        return self._backfill.reservations(afresh=False)

    def backfilling(self) -> bool:
        return self._backfill.is_full()

    def _version(self) -> int:
        return self._ledger.hosts.layout

    def _needs_no_try(self, job_class: JobClass) -> bool:
        """A query takes the pickers through every class, and so does the debugger."""
        progress = job_class.shape.progress
        if (
            progress.session
            and self._ledger.pickers.on_offer is None
            and self._backfill.stays_busy(job_class)
        ):
            progress.tried += 1
            return True
        return False

    def _passes_over(self, job: Job) -> bool:
        limited = job.job_class.limited is not None and not job.job_class.shape.progress.counting
        return limited or self._backfill.passes_over(job)
