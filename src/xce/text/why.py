"""Puts into words why a job is pending, the same way for a live cluster and for a recording."""

from collections.abc import Callable

from xce.core.model.answers import MAX_COUNTED_AHEAD, Explanation, Forecast, HostCause, LimitUse, Unknown
from xce.core.model.config import MINUTES, Reservation
from xce.core.model.reasons import Cause, Reason
from xce.core.model.specs import WHOLE
from xce.text.terminal import printable
from xce.text.times import format_time
from xce.text.units import MINUTE_NS, format_duration, format_size
from xce.text.wording import listed, some_jobs

_CAUSES = {
    Cause.NEW: ("not yet considered", "its picker has not offered it yet"),
    Cause.HELD: ("held", "it is held until someone releases it"),
    Cause.BEGIN: ("begin time", "its begin time has not come"),
    Cause.DEPENDENCY: ("after job {}", "it waits for job {} to end"),
    Cause.THROTTLE: ("array throttle", "its array is running as many tasks as it may"),
    Cause.WINDOW: ("run window", "the run window of queue {} is closed"),
    Cause.QUEUE_LIMIT: ("queue limit", "queue {} is at its limit of slots"),
    Cause.USER_LIMIT: ("user limit", "its user is at the limit of slots per user in queue {}"),
    Cause.LIMIT: ("limit {}", "it would pass the limit {}"),
    Cause.RESERVATION: ("reservation {}", "it would run into the reservation {}"),
    Cause.RESOURCES: ("resources", "the hosts that could run it are too busy"),
    Cause.SHARED: ("no free {}", "not enough of the shared resource {} is free"),
    Cause.RESERVED: ("reserved for others", "it fits now, but would delay a job that is ahead of it"),
    Cause.BOOKED: (
        "hosts reserved",
        "it fits now, but would run into a reservation or delay a job ahead of it",
    ),
    Cause.BEHIND: ("behind others", "it fits now, but a job ahead of it is blocked and backfill is off"),
    Cause.PREEMPTING: ("preempting", "it waits for the jobs that it displaced to stop"),
    Cause.UNAVAILABLE: ("hosts unavailable", "it needs hosts that are closed or lost"),
    Cause.NEVER: ("can never run", "it can never run as the cluster stands: {}"),
}
_HOST_CAUSES = {  # said of one host, and of several
    HostCause.OUTSIDE_QUEUE: ("is not in its queue", "are not in its queue"),
    HostCause.OTHER_USER: ("serves another user alone", "serve other users alone"),
    HostCause.NOT_SELECTED: ("fails {0}", "fail {0}"),
    HostCause.LOST: ("is lost", "are lost"),
    HostCause.CLOSED: ("is closed", "are closed"),
    HostCause.TOO_SMALL: ("has too {1} {0} in all", "have too {1} {0} in all"),
    HostCause.BUSY: ("lacks free {0}", "lack free {0}"),
    HostCause.RESERVED: ("has room that jobs ahead need", "have room that jobs ahead need"),
    HostCause.SET_ASIDE: ("is reserved ({0}) before it would end", "are reserved ({0}) before it would end"),
    HostCause.ROOM: ("has room", "have room"),
    HostCause.ROOM_FOR_PART: ("has room for a part of it", "have room for a part of it"),
}
_RESOURCES = {"slots": ("slots", "few"), "mem": ("memory", "little"), "gpus": ("GPUs", "few")}
_OWNERS = {"queues": "queue", "qos": "QOS", "projects": "project"}
_UNITS = {
    **{name: (name[:-1], name) for name in ("slots", "hosts")},
    "mem": ("of memory",) * 2,
    "gpus": ("GPU", "GPUs"),
    "jobs": ("running job", "running jobs"),
    **{
        name: (f"{unit}-minute still to run", f"{unit}-minutes still to run")
        for name, unit in zip(MINUTES, ("slot", "MiB", "GPU", "host"), strict=True)
    },
}
_UNKNOWNS = {
    Unknown.NOT_PENDING: "it is not pending",
    Unknown.HELD: "it is held",
    Unknown.NEVER: "it can never run",
    Unknown.UNAVAILABLE: _CAUSES[Cause.UNAVAILABLE][1],
    Unknown.PARENT_FAILED: "job {}, which it depends on, did not end as it must",
    Unknown.NO_LIMITS: "it waits for jobs that have no time limit",
    Unknown.NOT_OFFERED: "its picker does not offer it",
    Unknown.TOO_FAR: "too many jobs are ahead of it to look that far",
    Unknown.NOTHING: "nothing that is known lets it start",
    Unknown.FAULT: "{}",
}


def reason_in_short(reason: Reason) -> str:
    """Return a few words for a table."""
    return _CAUSES[reason.cause][0].format(reason.subject)


def reason_in_full(reason: Reason) -> str:
    """Return plain words that follow "job 7 is pending because"."""
    return _CAUSES[reason.cause][1].format(reason.subject)


def describe_hosts(explanation: Explanation) -> list[str]:
    """Return the parts of a list such as "12 hosts lack free memory, 1 is closed"."""
    parts: list[str] = []
    for each in explanation.hosts:
        noun = "" if parts else "host " if each.count == 1 else "hosts "
        words = _HOST_CAUSES[each.cause][each.count != 1]
        resource = _RESOURCES.get(each.subject, (each.subject, "little"))
        parts.append(f"{each.count} {noun}{words.format(*resource)}")
    return parts


def describe_unknown(forecast: Forecast) -> str:
    return _UNKNOWNS[forecast.unknown].format(forecast.subject) if forecast.unknown else ""


def describe_pending(
    explanation: Explanation,
    forecast: Forecast | None,
    now_ns: int,
    time_text: Callable[[int], str] = format_time,
) -> list[str]:
    """Return lines for people: the reason, the hosts, who is in the way, and the expected start."""
    facts = [
        ("Limit", _limit(explanation.reason.subject, explanation.limit) if explanation.limit else ""),
        ("Reservation", _reservation(explanation.reservation, time_text) if explanation.reservation else ""),
        ("Time limit", _too_long(explanation, now_ns)),
        ("Hosts", ", ".join(describe_hosts(explanation))),
        ("In use by", some_jobs(explanation.holders)),
        ("Reserved for", some_jobs(explanation.reserved_for)),
        ("Priority", _priority(explanation.factors)),
        ("Ahead of it", _ahead(forecast) if forecast else ""),
        ("Expected start", _expected_start(explanation, forecast, now_ns, time_text)),
    ]
    return [
        f"Job {explanation.job_id} is pending because {reason_in_full(explanation.reason)}.",
        *(f"  {label + ':':<16}{text}" for label, text in facts if text),
    ]


def _limit_parts(key: str) -> tuple[str, str, str]:
    """Return `QOS long`, `max_per_user` and `gpus` for `qos.long.max_per_user.gpus`."""
    kind, _, rest = key.partition(".")
    owner, table, name = rest.rsplit(".", 2)
    return f"{_OWNERS[kind]} {owner}", table, name


def limit_in_words(key: str, plural: bool = True) -> str:
    """Return a limit as `GPUs per user in QOS long`."""
    owner, table, name = _limit_parts(key)
    return f"{_UNITS[name][plural]}{table.removeprefix('max').replace('_', ' ')} in {owner}"


def _limit(key: str, use: LimitUse) -> str:
    """Word a limit, and how full it is."""
    owner, table, name = _limit_parts(key)
    project = use.member if use.member.startswith("user ") else f"project {use.member}"
    members = {
        "max_per_user": f"user {use.member} in ",
        "max_per_project": f"{project} in ",
        "max_per_job": "a job in ",
    }
    used, asked, most = (
        format_size(amount // WHOLE) if name == "mem" else f"{amount / WHOLE:,.12g}"
        for amount in (use.used, use.asked, use.most)
    )
    allowed = f"{members.get(table, '')}{owner} may have {most} {_UNITS[name][use.most != WHOLE]}"
    has = "" if table == "max_per_job" else f", and has {used}"
    return f"{allowed}{has}; this job needs at least {asked}"


def _reservation(reservation: Reservation, time_text: Callable[[int], str]) -> str:
    whom = [*reservation.users, *(f"project {name}" for name in reservation.projects)]
    parts = [
        f"for {listed(whom, len(whom), 5)}" if whom else "for maintenance",
        f"from {time_text(reservation.start_ns)}" if reservation.start_ns else "",
        f"until {time_text(reservation.end_ns)}" if reservation.end_ns else "with no end",
    ]
    return " ".join(filter(None, parts)) + (f": {printable(reservation.note)}" if reservation.note else "")


def _too_long(explanation: Explanation, now_ns: int) -> str:
    left_ns = explanation.reservation.start_ns - now_ns - MINUTE_NS if explanation.reservation else 0
    if left_ns < MINUTE_NS:
        return ""
    limit = format_duration(explanation.limit_ns) if explanation.limit_ns else "none"
    return f"{limit}; `xce modify {explanation.job_id} --time {left_ns // MINUTE_NS}m` would end it in time"


def _priority(factors: dict[str, int]) -> str:
    parts = [f"{name} {points:,}" for name, points in sorted(factors.items(), key=lambda f: -f[1]) if points]
    return f"{sum(factors.values()):,}" + (f" ({', '.join(parts)})" if parts else "") if factors else ""


def _ahead(forecast: Forecast) -> str:
    return some_jobs(forecast.ahead, forecast.ahead_count, exact=forecast.ahead_count < MAX_COUNTED_AHEAD)


def _expected_start(
    explanation: Explanation, forecast: Forecast | None, now_ns: int, time_text: Callable[[int], str]
) -> str:
    if explanation.reason.cause is Cause.NEVER:
        return "never, unless the job or the cluster changes"
    if forecast is None:
        return ""
    if forecast.start_ns is None:
        return f"not yet known: {describe_unknown(forecast)}"
    if forecast.start_ns <= now_ns:
        return "any moment now"
    wait = format_duration(forecast.start_ns - now_ns)
    return f"in {wait} ({time_text(forecast.start_ns)}), if jobs use their limits"
