"""What one session costs after one job ends, on a full cluster under `easy`, as the backlog grows; and
what many users, many projects and preemption add."""

import gc
import random
import statistics
from functools import partial

from benchmarks.harness import ROUNDS, SMALL, report, seconds
from xce.core.engine import Core
from xce.core.model.config import Backfill, Config, QueueConfig
from xce.core.model.decisions import Dispatch
from xce.core.model.events import HostPush, JobsPush, JobStateChange
from xce.core.model.specs import HostSpec, JobSpec, JobState
from xce.plugins import load_registry
from xce.scheduler.daemon import GC_THRESHOLDS
from xce.sim.cluster import SimulatedCluster
from xce.text.units import MINUTE_NS, SECOND_NS

HOSTS = 100 if SMALL else 10_000
SLURM_CYCLE_MS = 12.9  # with 10,000 pending, as published with the reference data


def session_ms(pending, classes, sessions):
    draw = random.Random(pending)

    def job(job_id, number):
        resreq = f"rusage[mem={1024 + number // 20}]"
        return JobSpec(job_id, 0, 1 + number % 20, draw.randint(10, 1440) * MINUTE_NS, resreq=resreq)

    core = Core(load_registry(), config=Config(backfill=Backfill.EASY))
    hosts = tuple(HostSpec(f"node{n}", 32, {"mem": 256 * 1024}) for n in range(HOSTS))
    # Of each host's two slots that stay free, one job in ten could use some, but not the memory.
    fillers = [
        JobSpec(n, 0, 30, draw.randint(10, 1440) * MINUTE_NS, resreq="rusage[mem=256G]")
        for n in range(1, HOSTS + 1)
    ]
    core.push_events([HostPush(hosts), JobsPush(tuple(fillers))])
    running = [decision.job_id for decision in core.go(0)]
    core.push_events([JobsPush(tuple(job(HOSTS + 1 + n, n % classes) for n in range(pending)))])
    list(core.go(0))
    gc.collect()

    def one_job_ends():
        core.push_events([JobStateChange(running.pop(draw.randrange(len(running))), JobState.DONE)])
        running.extend(each.job_id for each in core.go(core.now_ns + SECOND_NS) if isinstance(each, Dispatch))

    return 1000 * statistics.median(seconds(one_job_ends) for _ in range(sessions))


def full_cluster(hosts, slots, queue="", **config):
    core = Core(load_registry(), config=Config(**config))
    fillers = (JobSpec(n + 1, 0, 1, (600 + n % 97) * MINUTE_NS, queue=queue) for n in range(hosts * slots))
    hosts = tuple(HostSpec(f"node{n}", slots, {"mem": 1 << 20}) for n in range(hosts))
    core.push_events([HostPush(hosts), JobsPush(tuple(fillers))])
    list(core.go(0))
    return core


def submit(core, jobs):
    core.push_events([JobsPush(tuple(jobs))])
    return list(core.go(core.now_ns + SECOND_NS))


def many_users(pending, users):
    for picker in ("builtin_fcfs", "builtin_fairshare"):
        for limit in (0, 10_000):
            core = full_cluster(
                10, 32, job_pick_plugin=picker, queues=(QueueConfig("q", max_slots_per_user=limit),)
            )
            submit(
                core,
                (JobSpec(1000 + n, 0, 1 + n // users % 20, user=f"u{n % users}") for n in range(pending)),
            )
            before = core.session.jobs_tried
            took = statistics.median(seconds(partial(submit, core, ())) for _ in range(5))
            what = f"Idle, {users:,} users, {picker}{', a limit' * bool(limit)}"
            report(
                what,
                f"{(core.session.jobs_tried - before) // 5} tries, {1000 * took:.2f} ms",
                "about 20 tries",
            )


def queues(preempts):
    return QueueConfig("normal"), QueueConfig("urgent", 50, preempts=("normal",) * preempts)


def hopeless_preemptors(pending):
    """Each host keeps an urgent job, so none can be emptied. In each session one normal job ends."""

    def session_ms(preempts):
        core = full_cluster(200, 1, "urgent", queues=queues(preempts))
        core.push_events([HostPush(tuple(HostSpec(f"node{n}", 8, {"mem": 1 << 20}) for n in range(200)))])
        submit(core, (JobSpec(1000 + n, 0, 1, 900 * MINUTE_NS) for n in range(1400)))
        specs = (
            JobSpec(9000 + n, 0, 8, queue="urgent", resreq=f"rusage[mem={n + 1}]") for n in range(pending)
        )
        submit(core, specs)

        def one_job_ends(job_id):
            core.push_events([JobStateChange(job_id, JobState.DONE)])
            list(core.go(core.now_ns + SECOND_NS))

        return 1000 * statistics.median(seconds(partial(one_job_ends, 1000 + 7 * n)) for n in range(21))

    figure = f"{session_ms(True):.2f} ms, and {session_ms(False):.2f} ms without preempts"
    report(f"A session, {pending:,} differing jobs that cannot preempt", figure, "about equal")


def preempt_all(count):
    core = full_cluster(count // 10, 10, queues=queues(True))

    def run():
        preempts = submit(core, (JobSpec(count + 1 + n, 0, queue="urgent") for n in range(count)))
        core.push_events([JobStateChange(each.victims[0].job_id, JobState.PENDING) for each in preempts])
        assert sum(isinstance(each, Dispatch) for each in core.go(core.now_ns)) == count

    gc.collect()
    return seconds(run)


def a_project_each(count):
    draw = random.Random(count)
    config = Config("builtin_fairshare", projects={f"p{n + 1}": 1 for n in range(count)})
    cluster = SimulatedCluster(Core(load_registry(), config=config))
    cluster.core.push_events([HostPush((HostSpec("pool", 256),))])
    limits = [draw.randint(60, 3600) * SECOND_NS for _ in range(count)]
    jobs = [JobSpec(n, 0, draw.randint(1, 16), limit, project=f"p{n}") for n, limit in enumerate(limits, 1)]
    cluster.add_jobs(jobs, [draw.randint(1, limit) for limit in limits], {})
    return seconds(cluster.run)


def sharing():
    many_users(*((1000, 10) if SMALL else (100_000, 1000)))
    for pending in (10,) if SMALL else (1000, 10_000):
        hopeless_preemptors(pending)
    count = 100 if SMALL else 10_000
    for what, run in (
        ("urgent tasks preempt as many", preempt_all),
        ("projects, fair share", a_project_each),
    ):
        tenth, whole = (statistics.median(run(each) for _ in range(ROUNDS)) for each in (count // 10, count))
        report(f"{count:,} {what}", f"{whole:.2f} s, {whole / tenth:.1f} times a tenth", "near linear")


if __name__ == "__main__":
    gc.set_threshold(*GC_THRESHOLDS)
    sharing()
    few, many = (100, 1000) if SMALL else (10_000, 1_000_000)
    shallow, deep = (session_ms(pending, 200, 50 if SMALL else 300) for pending in (few, many))
    report(f"A session, {few:,} pending in 200 classes", f"{shallow:.3f} ms")
    report(
        f"A session, {many:,} pending in 200 classes", f"{deep:.3f} ms", f"under {SLURM_CYCLE_MS / 10:.2f} ms"
    )
    report("The second against the first", f"{deep / shallow:.2f}", "about 1")
    for pending in (few, many):
        report(f"A session, {pending:,} pending that all differ", f"{session_ms(pending, pending, 5):.1f} ms")
