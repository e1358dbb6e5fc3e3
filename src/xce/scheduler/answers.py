"""Answers the controller's queries, between sessions. Each gets an answer, and none changes the core."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Final

from xce.core import queries
from xce.core.engine import Core
from xce.core.model.answers import Forecast, Unknown
from xce.core.model.config import Config
from xce.core.model.reasons import Cause, reason
from xce.errors import XceError
from xce.scheduler.children import Children, Task
from xce.scheduler.recordings import Recordings
from xce.scheduler.stalling import config_trial, try_config
from xce.sim.forecast import forecast, try_out
from xce.wire.administration import GetMetrics, Metrics, PushConfig, Record, Timings
from xce.wire.link import Link
from xce.wire.messages import Done, Message, Refusal
from xce.wire.queries import (
    Answer,
    Delay,
    Explained,
    FindDelay,
    FindObstacle,
    FindReasons,
    FindStart,
    FindUsage,
    Foreseen,
    Obstacle,
    Query,
    Reasons,
    ResourceUsage,
)
from xce.wire.requests import Factors, GetStory, ListFactors, Why

FORECAST_DEADLINE_S: Final = 3.0  # the longest that `xce why` waits for one
STORY_DEADLINE_S: Final = 60.0

_COUNTED_BY_THE_CONTROLLER = ("slots", "mem", "gpus")
_FORECASTING = "looking that far ahead"

_Work = tuple[Task, Callable[[], Message]]  # for a child, since it takes long or calls pickers


class Answerer:
    def __init__(
        self, link: Link, recordings: Recordings, picker_timeout_s: float, timings: tuple[Timings, Timings]
    ) -> None:
        self._timings = timings
        self._link = link
        self._recordings = recordings
        self._config_trial = config_trial(picker_timeout_s)
        self._children = Children(link)

    def answer(self, query: Query, core: Core, now_ns: int) -> None:
        try:
            reply = self._reply(query.question, core, now_ns)
        except XceError as error:
            reply = Refusal.of(error)
        if isinstance(reply, Message):
            self._link.send(Answer(query.id, reply))
        else:
            self._children.answer(query.id, *reply)

    def close(self) -> None:
        self._children.close()

    def _reply(self, question: Message, core: Core, now_ns: int) -> Message | _Work:
        match question:
            case Why(job_id):
                return _explain(core, job_id, now_ns)
            case FindStart(job):
                task = Task(_FORECASTING, FORECAST_DEADLINE_S, lambda _: Foreseen())
                return task, lambda: Foreseen(*try_out(core, job, now_ns))
            case GetStory(job_id):
                return Task("telling that story", STORY_DEADLINE_S), self._recordings.storyteller(job_id)
            case PushConfig(config):
                return self._config_trial, partial(_try_change, core, config, now_ns)
            case FindObstacle(job):
                return Obstacle(queries.obstacle(core, job))
            case FindDelay(job_id, limit_ns):
                return Delay(queries.delayed_by(core, job_id, limit_ns))
            case FindReasons(job_ids):
                return _reasons(core, job_ids)
            case ListFactors(job_ids):
                jobs = map(core.ledger.jobs.get, job_ids)
                return Factors(tuple(core.pickers.factors(job) if job else {} for job in jobs))
            case FindUsage():
                return ResourceUsage(_other_usage(core))
            case GetMetrics():
                reasons = queries.reasons(core, core.ledger.jobs)
                return Metrics({}, dict(Counter(why.cause.value for why in reasons if why)), *self._timings)
            case Record(action, name):
                return self._recordings.control(action, name)
        raise XceError(f"this scheduler cannot answer {type(question).__name__}; upgrade it")


def _explain(core: Core, job_id: int, now_ns: int) -> Explained | _Work:
    if (explanation := queries.explain(core, job_id)) is None:
        return Explained(None, None, now_ns)

    def without_forecast(cause: str) -> Explained:
        return Explained(explanation, Forecast(None, Unknown.FAULT, subject=cause), now_ns)

    task = Task(_FORECASTING, FORECAST_DEADLINE_S, without_forecast)
    return task, lambda: Explained(explanation, forecast(core, job_id, now_ns), now_ns)


def _try_change(core: Core, config: Config, now_ns: int) -> Done:
    queries.check_config(core, config)
    return try_config(config, core.registry, core.picker_states(), now_ns)


def _reasons(core: Core, job_ids: tuple[int, ...]) -> Reasons:
    found, jobs = queries.reasons(core, job_ids), core.ledger.jobs
    heads = {job.spec.queue: job for job in reversed(core.session.backfill.still_blocked())}
    behind = {queue: reason(Cause.RESOURCES, str(job.job_id)) for queue, job in heads.items()}
    lacking = Cause.RESOURCES
    for at, why in enumerate(found if heads else ()):
        if why and why.cause is lacking and heads.get((job := jobs[job_ids[at]]).spec.queue, job) is not job:
            found[at] = behind[job.spec.queue]
    places = {why: at for at, why in enumerate(dict.fromkeys(found))}
    return Reasons(tuple(why or reason(Cause.NEW) for why in places), tuple(map(places.__getitem__, found)))


def _other_usage(core: Core) -> dict[str, dict[str, int]]:
    usage = {
        host: {
            name: used
            for name, (used, _) in resources.items()
            if used and not (host and name in _COUNTED_BY_THE_CONTROLLER)
        }
        for host, resources in queries.usage(core).items()
    }
    return {host: used for host, used in usage.items() if used}
