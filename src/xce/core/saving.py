"""Turns a ledger into values and back. Snapshots, new configs and resynchronisation all go this way."""

from collections.abc import Sequence

from msgspec.structs import replace

from xce.core.jobs import CLAIMING, READY, Allocation, Job, JobClass
from xce.core.ledger import Ledger
from xce.core.model.series import counted_specs, series
from xce.core.model.snapshot import LedgerNotes
from xce.core.model.specs import NEVER, JobSpec, RunningJob
from xce.core.resreq import Resreq


def save(ledger: Ledger) -> tuple[Sequence[JobSpec], tuple[RunningJob, ...], LedgerNotes]:
    notes = LedgerNotes(doomed=list(ledger.doomed.items()))
    notes.failed_arrays = [array_id for array_id, array in ledger.arrays.items() if array.failed]
    notes.failed_arrays.sort()
    notes.claim_order = list(ledger.claims)
    notes.estimates = dict(ledger.pickers.context.estimates)
    specs: list[JobSpec] = []
    counts: list[int] = []
    previous: Job | None = None
    reported = set()
    last: JobClass | None = None
    for job in ledger.jobs.values():
        if previous is not None and _follows(job, previous):
            counts[-1] += 1
        else:
            specs.append(job.own_spec() if job.parents is None else _with_unmet_parents(job))
            counts.append(1)
        previous = job
        if job.eligible_ns > max(job.submit_ns, job.begin_ns):
            notes.eligible_ns[job.job_id] = job.eligible_ns
        if job.phase == READY and (job.job_class is not last or job.twins is not None):
            last = job.job_class
            for twin in job.twins or [job]:
                if twin.job_class.reported is not None and twin.job_class.id not in reported:
                    reported.add(twin.job_class.id)
                    notes.reported.append((twin.id, twin.job_class.reported))
    for position, allocation in enumerate(ledger.allocations()):
        if allocation.job.phase == CLAIMING:
            notes.claims.append((position, replace(_record(allocation), shares=tuple(allocation.grants))))
        if allocation.charge != ledger.charge(allocation):
            notes.charges[allocation.job.job_id] = allocation.charge
        if allocation.next_spec is not None:
            notes.next_specs.append(allocation.next_spec)
    return series(specs, counts), running_jobs(ledger), notes


def running_jobs(ledger: Ledger) -> tuple[RunningJob, ...]:
    return tuple([_record(each) for each in ledger.allocations() if each.job.phase != CLAIMING])


def load(ledger: Ledger, specs: Sequence[JobSpec], running: Sequence[RunningJob], notes: LedgerNotes) -> None:
    """Add jobs to a ledger. One that it already holds is left as it is."""
    records = list(running)
    for position, claim in notes.claims:
        records.insert(position, claim)
    for record in records:
        for grant in record.shares:
            ledger.hosts.named(grant.host)
            if grant.gpu_part:  # perhaps by a default that its queue no longer has
                ledger.prepare_for(Resreq(gpu_part=grant.gpu_part))
    ledger.follow_hosts()
    holding = {
        record.job_id: (record, ledger.planned_end(record.start_ns, record.limit_ns or NEVER))
        for record in records
    }
    claiming = set(notes.claim_order)
    ledger.pickers.context.estimates.update(notes.estimates)
    eligible, charges = notes.eligible_ns, notes.charges
    for spec, count in counted_specs(specs):
        for job_id in range(spec.id, spec.id + count):
            if job_id in ledger.jobs:
                continue
            eligible_ns = eligible.get(job_id, 0)
            if job_id in holding:
                record, end_ns = holding[job_id]
                ledger.admit_holding(
                    spec, record, end_ns, job_id in claiming, charges.get(job_id), eligible_ns
                )
            else:
                ledger.admit(spec, job_id, eligible_ns)
    for job_id in notes.claim_order:
        ledger.claims[job_id] = ledger.claims.pop(job_id)
    for job_id, parent_id in notes.doomed:
        ledger.doomed[job_id] = parent_id
    for array_id in notes.failed_arrays:
        ledger.arrays[array_id].failed = True
    for job_id, why in notes.reported:
        ledger.find(job_id).job_class.reported = why
    for spec in notes.next_specs:
        allocation = ledger.jobs[spec.id].allocation
        if allocation is not None:
            allocation.next_spec = spec
    ledger.follow_hosts()


def _follows(job: Job, previous: Job) -> bool:
    """Say whether a job is known to have the other's spec and parents, with the next id."""
    if job.spec is not previous.spec or job.job_id != previous.job_id + 1:
        return False
    return job.parents is previous.parents or job.parents == previous.parents


def _with_unmet_parents(job: Job) -> JobSpec:
    parents = job.parents or {}
    after, after_fail, after_any = (
        tuple(sorted(parent for parent in parents if parents[parent] is must)) for must in (True, False, None)
    )
    return replace(job.spec, id=job.job_id, after=after, after_any=after_any, after_fail=after_fail)


def _record(allocation: Allocation) -> RunningJob:
    job = allocation.job
    limit_ns = 0 if job.limit_ns == NEVER else job.limit_ns
    return RunningJob(
        job.job_id,
        allocation.attempt,
        allocation.span.start_ns,
        limit_ns,
        allocation.grants,
        allocation.preempted_by,
        allocation.named_queue(),
    )
