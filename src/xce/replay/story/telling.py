"""A job's story in words: the outcome first, then the causes, the people, and what would have helped."""

from collections import Counter
from collections.abc import Mapping, Sequence
from textwrap import wrap

from xce.core.model.reasons import Reason
from xce.errors import InputError
from xce.pickers.registry import Registry
from xce.recording.describe import describe_job
from xce.recording.reader import Recording
from xce.replay.console import first_rows, log
from xce.replay.story.life import Blocker, Moment, NoSuchJobError, Story
from xce.replay.story.remedies import find_remedies
from xce.text.terminal import format_table
from xce.text.times import format_time
from xce.text.units import counted, format_duration, format_size
from xce.text.why import reason_in_full, reason_in_short

_MOST_JOBS = 6
_MOST_SPELLS = 10
_WHAT_WIDTH = 48  # what the time and the session leave of 80 columns


def waited_ns(story: Story) -> int:
    """Return how long the job was seen to wait."""
    return sum(moment.duration_ns for moment in story.moments)


def tell_story(folder: str, job_id: int, registry: Registry) -> list[str]:
    """Tell a job's story to its owner, who cannot read the recording, and so hears of no file."""
    try:
        recording = Recording(folder)
        story = Story(recording, registry, job_id)
        return tell(story) + tell_remedies(recording, registry, story, as_events=False)
    except NoSuchJobError:
        raise
    except (InputError, OSError) as error:
        log.warning("cannot tell the story of job %d: %s", job_id, error)
        raise InputError("the flight recording cannot be read; try again, or ask an admin") from None


def tell(story: Story) -> list[str]:
    lines = [f"Job {story.spec.id}: {describe_job(story.spec)}", _outcome(story), *_timeline(story.moments)]
    if total_ns := waited_ns(story):
        lines += section("Why it waited", _reasons(story.moments, total_ns))
    lacked = max(story.lacked_ns, key=story.lacked_ns.__getitem__, default="slots")
    lines += section("Who held what it needed", culprits(story.blockers, story.held_ns, lacked))
    lines += section("Who it had to leave room for", culprits(story.blockers, story.yielded_ns, "slots"))
    later = counted(len(story.overtakers), "later job")
    return lines + section(f"Who overtook it: {later}", _overtakers(story))


def tell_remedies(
    recording: Recording, registry: Registry, story: Story, as_events: bool = True
) -> list[str]:
    if not waited_ns(story):
        return []
    remedies = find_remedies(recording, registry, story)
    how = "WITH THIS LINE IN --sim-alt-events" if as_events else "WITH THIS CHANGE"
    at = f"{remedies.at} " if as_events else ""
    rows = [(format_duration(gain_ns), at + change) for gain_ns, change in remedies.helpful]
    table = format_table(("SOONER BY", how), rows, right=("SOONER BY",))
    lines = [f"  {line}" for line in table] if rows else []
    for label, changes in (("No real gain from", remedies.useless), ("Too slow to try", remedies.too_slow)):
        text = f"{label}: " + "; ".join(change.replace(" ", "\0") for change in changes)
        wrapped = wrap(text, 78, subsequent_indent="  ", break_on_hyphens=False) if changes else []
        lines += ["  " + line.replace("\0", " ") for line in wrapped]
    restarted = story.dispatch and story.dispatch.attempt > 1
    return section(f"What would have changed {'its last start' if restarted else 'it'}", lines)


def _outcome(story: Story) -> str:
    seen_ns = waited_ns(story)
    parts = [f"waited {format_duration(seen_ns)}" if seen_ns else "did not wait"]
    first, *later = story.moments or [Moment(0, 0, "")]
    if later and not first.session and (unseen_ns := later[0].at_ns - first.at_ns) > 0:
        parts = [f"waited {format_duration(unseen_ns + seen_ns)} ({format_duration(unseen_ns)} unrecorded)"]
    if story.start_ns >= 0:
        parts.append(f"ran {format_duration(story.now_ns - story.start_ns)}")
    return f"It {', '.join(parts)}, and {story.ending}."


def _timeline(moments: Sequence[Moment]) -> list[str]:
    spells = [moment for moment in moments if moment.reason and moment.duration_ns]
    longest = {id(moment) for moment in sorted(spells, key=lambda moment: -moment.duration_ns)[:_MOST_SPELLS]}
    rows: list[Sequence[object]] = []
    for moment in moments:
        if moment.reason and id(moment) not in longest and moment is not moments[-1]:
            continue
        text = (
            f"pending {format_duration(moment.duration_ns)}: {reason_in_short(moment.reason)}"
            if moment.reason
            else moment.text
        )
        first, *rest = wrap(text, _WHAT_WIDTH, break_long_words=False, break_on_hyphens=False)
        rows.append((format_time(moment.at_ns), moment.session or None, first))
        rows += [(" ", " ", line) for line in rest]
    lines = format_table(("WHEN", "SESSION", "WHAT"), rows, right=("SESSION",))
    if len(spells) > _MOST_SPELLS:
        lines.append(f"({counted(len(spells) - _MOST_SPELLS, 'shorter wait')} left out)")
    return ["", *(f"  {line}" for line in lines)]


def _reasons(moments: Sequence[Moment], total_ns: int) -> list[str]:
    totals: Counter[Reason] = Counter()
    for moment in moments:
        if moment.reason:
            totals[moment.reason] += moment.duration_ns
    return [
        f"  {format_duration(duration_ns):>7} {duration_ns / total_ns:4.0%}  {reason_in_full(reason)}"
        for reason, duration_ns in (+totals).most_common()
    ]


def culprits(blockers: Mapping[int, Blocker], durations_ns: Counter[int], resource: str) -> list[str]:
    """List jobs by how much of a resource they kept from this one, and for how long."""
    amounts = {job_id: blockers[job_id].amount(resource) for job_id in +durations_ns}
    kept = {job_id: durations_ns[job_id] * amount for job_id, amount in amounts.items() if amount}
    ranked = sorted(kept, key=lambda job_id: (-kept[job_id], job_id))
    if not ranked:
        return []
    rows = []
    for job_id in ranked[:_MOST_JOBS]:
        job, amount = blockers[job_id], amounts[job_id]
        shown = format_size(int(amount)) if resource == "mem" else f"{amount:.10g}"
        rows.append(
            (job.label or job_id, job.spec.user, job.queue, shown, format_duration(durations_ns[job_id]))
        )
    heading = resource.upper()
    lines = first_rows(("JOB", "USER", "QUEUE", heading, "FOR"), rows, len(ranked), ("JOB", heading, "FOR"))
    by_user: Counter[str] = Counter()
    for job_id in ranked:
        by_user[blockers[job_id].spec.user] += round(kept[job_id])
    if len(ranked) > _MOST_JOBS and "" not in by_user:
        shares = (f"{user} ({used / by_user.total():.0%})" for user, used in by_user.most_common(4))
        lines.append(f"  By user: {', '.join(shares)}")
    return lines


def _overtakers(story: Story) -> list[str]:
    widest = sorted(story.overtakers, key=lambda other: -other.spec.slots)[:_MOST_JOBS]
    rows = [
        (other.spec.id, other.spec.user, other.spec.slots, format_time(other.at_ns), other.how)
        for other in sorted(widest, key=lambda other: other.at_ns)
    ]
    headers = ("JOB", "USER", "SLOTS", "STARTED", "HOW")
    return first_rows(headers, rows, len(story.overtakers), ("JOB", "SLOTS")) if rows else []


def section(title: str, lines: list[str]) -> list[str]:
    return ["", title, *lines] if lines else []
