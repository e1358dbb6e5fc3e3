"""Chooses whom a job displaces: as little running work as will do, and only if the job then fits.

Work is the slot-seconds that a victim has run and would lose. A job that is already leaving costs nothing.
The exact minimum is a covering problem, so victims are gathered in two orders, the least work first and
the youngest first; each set is cut to those that are needed, and the cheaper set wins.
"""

from typing import Final

from xce.core.jobs import RUNNING, Hold, Job
from xce.core.plan import Plan
from xce.core.resources import Holding
from xce.core.trial import Trial
from xce.units import SECOND_NS


class Displacement:
    def __init__(self, victims: list[Hold], holdings: list[Holding], work: int) -> None:
        self.victims: Final = victims
        self.holdings: Final = holdings
        self.work: Final = work


def displace(job: Job, plan: Plan) -> Displacement | None:
    queues = job.job_class.queue.preempts
    now_ns = plan.now_ns
    candidates = [
        hold for hold in plan.holds.latest_first if hold.job.phase == RUNNING and hold.job.queue in queues
    ]
    if not candidates:
        return None
    plan.book_blocked()
    candidates.sort(key=lambda hold: (_work(hold, now_ns), -hold.job.id))
    by_work = _gather(job, plan, candidates)
    if by_work is None:
        return None
    candidates.sort(key=lambda hold: _work(hold, now_ns) // hold.job.slots)
    by_age = _gather(job, plan, candidates)
    return by_age if by_age is not None and by_age.work < by_work.work else by_work


def _work(hold: Hold, now_ns: int) -> int:
    if hold.preempted_by:
        return 0
    return hold.job.slots * (max(now_ns - hold.start_ns, 0) // SECOND_NS + 1)


def _gather(job: Job, plan: Plan, candidates: list[Hold]) -> Displacement | None:
    trial = Trial(plan.hosts, job.job_class.demand)
    found: Displacement | None = None
    for count, hold in enumerate(candidates, 1):
        trial.change(hold.holdings, 1)
        holdings = plan.place_in(trial, plan.now_ns, job.limit_ns)
        if holdings is not None:
            victims = _needed(candidates[:count], holdings, trial)
            found = Displacement(victims, holdings, sum(_work(victim, plan.now_ns) for victim in victims))
            break
    trial.undo()
    return found


def _needed(victims: list[Hold], holdings: list[Holding], trial: Trial) -> list[Hold]:
    """Spare each victim, the last chosen first, without which the holdings still fit."""
    wanted = {holding.host.name: holding for holding in holdings}
    needed = []
    for victim in reversed(victims):
        trial.change(victim.holdings, -1)
        for held in victim.holdings:
            holding = wanted.get(held.host.name)
            if holding is not None and held.host.free.lacks(holding.needs, holding.slots):
                trial.change(victim.holdings, 1)
                needed.append(victim)
                break
    return needed
