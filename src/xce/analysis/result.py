"""One variant's answer: its metrics, and what happened to each job."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from xce.analysis.metrics import Metrics, Schedule, StartError, count_gpus, count_slots, measure, start_error
from xce.analysis.variants import Variant
from xce.config.hostnames import collect_hosts
from xce.core.model.specs import JobState
from xce.text.units import SECOND_NS
from xce.workloads.workload import Workload

GPU_JOBS = ("jobs", "GPU")
MEAN_WAIT = ("metric", "mean_wait_s")

Key = tuple[str, str]  # a metric's name, or the kind and name of a group, for its mean wait
Figures = dict[Key, float]
Measure = Callable[["Result"], Figures]


class Result(Struct, frozen=True):
    variant: Variant
    workload: Workload  # with the variant's load
    schedule: Schedule
    metrics: Metrics
    start_error: StartError | None = None  # against the history's own start times, if it has them
    figures: list[Figures] = []  # of each run of a comparison, the exact one first

    def __repr__(self) -> str:
        return f"Result({self.name!r}, {self.metrics})"

    @property
    def name(self) -> str:
        return self.variant.name

    @property
    def never_started(self) -> dict[str, str]:
        """Why each job that could not start could not, by the id that the workload gives it."""
        reasons = self.schedule.never_started
        if not reasons:
            return {}
        from xce.text.why import reason_in_full

        pairs = zip(self.workload.jobs, self._labels(), strict=True)
        return {str(label): reason_in_full(reasons[job.id]) for job, label in pairs if job.id in reasons}

    def summary(self) -> dict[str, Any]:
        """Return what was simulated and how it went, as one flat row."""
        variant, schedule, error = self.variant, self.schedule, self.start_error
        return {
            "variant": self.name,
            "picker": variant.cluster.config.job_pick_plugin,
            "backfill": variant.cluster.config.backfill.value,
            "cluster": variant.cluster_name or None,
            "settings": list(variant.settings),
            "load": variant.load,
            "start_delay_s": _seconds(variant.start_delay_ns),
            "hosts": len(variant.cluster.hosts),
            "slots": count_slots(variant.cluster.hosts),
            "gpus": count_gpus(variant.cluster.hosts),
            "jobs": len(self.workload.jobs) - len(schedule.unfit),
            "skipped": sum(schedule.skipped.values()),
            "never_started": len(schedule.never_started),
            "cancelled": len(schedule.cancelled),
            **asdict(self.metrics),
            "preempted_slot_s": _seconds(schedule.preempted_slot_ns),
            "mean_start_error_s": error and error.mean_s,
            "max_start_error_s": error and error.max_s,
            "start_bias_s": error and error.bias_s,
        }

    def columns(self) -> dict[str, list[Any]]:
        """Return equal lists, with an entry for each simulated job, for `pandas.DataFrame`.

        Times are seconds on the workload's own clock, and None for a job that did not run.
        """
        workload, schedule = self.workload, self.schedule
        jobs, owners = workload.jobs, self.owners()
        columns: dict[str, list[Any]] = {
            "job_id": list(self._labels()),
            "submit": [_seconds(job.submit_ns) for job in jobs],
            "start": list(map(_seconds, schedule.start_ns)),
            "end": list(map(_seconds, schedule.end_ns)),
            "slots": self.slots(),
            "gpus": [_plain(schedule.gpus.get(job.id, 0)) for job in jobs],
            "wait": [_seconds(at - job.submit_ns) for job, at in zip(jobs, schedule.start_ns, strict=True)],
            "state": self._states(),
            **{kind: owners[kind] for kind in ("user", "queue", "project", "qos")},
            "host": self._hosts(),
        }
        if workload.real_start_ns is not None:
            columns["real_start"] = list(map(_seconds, workload.real_start_ns))
        if schedule.unfit:
            kept = [index for index, job in enumerate(jobs) if job.id not in schedule.unfit]
            return {name: [column[index] for index in kept] for name, column in columns.items()}
        return columns

    def measured(self, measures: Iterable[Measure]) -> Figures:
        """Return its metrics, and the figures that these add."""
        own = {("metric", name): value for name, value in asdict(self.metrics).items()}
        return own | {key: value for one in measures for key, value in one(self).items()}

    def owners(self) -> dict[str, list[str]]:
        """Return each job's queue, QOS, project and user."""
        jobs, default = self.workload.jobs, self.variant.cluster.config.queues[0].name
        admitted = self.schedule.admitted
        return {
            "queue": [self.schedule.queues.get(job.id) or job.queue or default for job in jobs],
            "qos": [admitted[job.id][1] if job.id in admitted else job.qos for job in jobs],
            "project": [admitted[job.id][0] if job.id in admitted else job.project for job in jobs],
            "user": [job.user for job in jobs],
        }

    def slots(self) -> list[int]:
        """Return how many slots each job held, or else asked for."""
        return [self.schedule.slots.get(job.id, job.slots) for job in self.workload.jobs]

    def _hosts(self) -> list[str]:
        hosts, schedule = self.variant.cluster.hosts, self.schedule
        only = hosts[0].name if len(hosts) == 1 else ""
        held = (
            schedule.hosts.get(job.id, only) if start_ns >= 0 else ""
            for job, start_ns in zip(self.workload.jobs, schedule.start_ns, strict=True)
        )
        return [one if isinstance(one, str) else collect_hosts(share.host for share in one) for one in held]

    def _labels(self) -> Sequence[str | int]:
        return self.workload.labels or [job.id for job in self.workload.jobs]

    def _states(self) -> list[str]:
        schedule = self.schedule
        ends, unstarted = schedule.outcomes, dict.fromkeys(schedule.cancelled, JobState.CANCELLED)
        return [
            str(unstarted.get(job.id, JobState.PENDING) if at_ns < 0 else ends.get(job.id, JobState.DONE))
            for job, at_ns in zip(self.workload.jobs, schedule.start_ns, strict=True)
        ]


class Loss(Struct, frozen=True):
    """Jobs that a variant turns away, never starts or cuts short, and that some other completes."""

    jobs: int
    slot_s: float
    share: float  # of all the work


class Results(Struct, frozen=True):
    results: list[Result]  # in the order of the variants
    as_it_ran: Result | None  # the history's own start times, if it has them
    left_out: set[int]  # positions of the jobs that some variant did not run, or that no figure is about
    as_it_is: Result | None = None  # the first variant without its settings, unless another is just that
    groups: dict[str, dict[str, int]] = {}  # by kind and name, the jobs of each group that has figures
    prices: dict[str, float] = {}  # of a "host", a "slot" or a "gpu" for an hour
    losses: dict[str, Loss] = {}  # by name, of the variants that lose work

    @property
    def simulated(self) -> list[Result]:
        """The baseline, then the others."""
        return [self.as_it_is, *self.results] if self.as_it_is else self.results

    @property
    def baseline(self) -> Result:
        return self.simulated[0]


def result_of(variant: Variant, workload: Workload, schedule: Schedule, left_out: set[int]) -> Result:
    metrics = measure(workload, schedule, variant.cluster.hosts, left_out)
    real_ns = list(workload.real_start_ns or ())
    for row in workload.unmeasured() if real_ns else ():
        real_ns[row] = -1
    return Result(variant, workload, schedule, metrics, start_error(schedule.start_ns, real_ns))


def _seconds(time_ns: int) -> float | None:
    if time_ns < 0:
        return None
    return time_ns / SECOND_NS if time_ns % SECOND_NS else time_ns // SECOND_NS


def _plain(number: float) -> float:
    return number if number % 1 else int(number)
