"""When a job is expected to start: a simulation in which no job arrives, and each uses its whole limit."""

from time import process_time

from msgspec.structs import replace

from xce.core import queries
from xce.core.engine import Core
from xce.core.model.answers import Forecast, Unknown
from xce.core.model.decisions import Cancel, Dispatch
from xce.core.model.events import JobsPush
from xce.core.model.reasons import Cause
from xce.core.model.specs import NEVER, JobSpec
from xce.core.saving import running_jobs
from xce.sim.cluster import SimulatedCluster

MAX_CPU_S = 2.5
MAX_NAMED = 5


def forecast(core: Core, job_id: int, now_ns: int) -> Forecast:
    """Return a pending job's outlook. This uses the core up, so pass a copy."""
    deadline_s = process_time() + MAX_CPU_S
    (why,) = queries.reasons(core, [job_id])
    if why is None:
        return Forecast(None, Unknown.NOT_PENDING)
    if why.cause in (Cause.HELD, Cause.UNAVAILABLE):
        return Forecast(None, Unknown(why.cause))
    if queries.obstacle(core, core.ledger.jobs[job_id].spec):
        return Forecast(None, Unknown.NEVER)
    cluster = _simulated(core)
    now_ns = max(now_ns, core.now_ns)
    ahead = queries.offered_before(core, job_id, now_ns)
    outlook, _ = _run_until_started(cluster, job_id, now_ns, deadline_s)
    return replace(outlook, ahead=tuple(ahead[:MAX_NAMED]), ahead_count=len(ahead))


def try_out(core: Core, spec: JobSpec, now_ns: int) -> tuple[int, tuple[str, ...]]:
    """Return when and on which hosts one more job would start, or 0 and none. This too uses the core up."""
    deadline_s = process_time() + MAX_CPU_S
    spec = replace(spec, id=max((spec.id, *core.ledger.jobs, *core.ledger.arrays)) + 1)
    core.push_events([JobsPush((spec,))], now_ns)
    outlook, hosts = _run_until_started(_simulated(core), spec.id, max(now_ns, core.now_ns), deadline_s)
    return outlook.start_ns or 0, hosts


def _simulated(core: Core) -> SimulatedCluster:
    cluster = SimulatedCluster(core)
    cluster.add_running(running_jobs(core.ledger))
    return cluster


def _run_until_started(
    cluster: SimulatedCluster, job_id: int, now_ns: int, deadline_s: float
) -> tuple[Forecast, tuple[str, ...]]:
    while now_ns != NEVER:
        if process_time() > deadline_s:
            return Forecast(None, Unknown.TOO_FAR), ()
        for decision in cluster.run_session(now_ns, cluster.take_events(now_ns)):
            if decision.job_id == job_id and isinstance(decision, Dispatch):
                return Forecast(now_ns), tuple(share.host for share in decision.shares)
            if decision.job_id == job_id and isinstance(decision, Cancel):
                return Forecast(None, Unknown.PARENT_FAILED, subject=str(decision.parent_id)), ()
        now_ns = cluster.next_instant()
    return _never_started(cluster, job_id), ()


def _never_started(cluster: SimulatedCluster, job_id: int) -> Forecast:
    (why,) = queries.reasons(cluster.core, [job_id])
    if why is not None and why.cause is Cause.UNAVAILABLE:
        return Forecast(None, Unknown.UNAVAILABLE)
    if why is not None and why.cause is Cause.NEW:  # it fits and nothing is ahead of it, yet it did not start
        return Forecast(None, Unknown.NOT_OFFERED)
    return Forecast(None, Unknown.NO_LIMITS if cluster.runs else Unknown.NOTHING)
