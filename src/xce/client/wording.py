"""A job's state in a sentence."""

from signal import Signals

from xce.core.model.specs import JobState
from xce.text.times import format_time
from xce.text.units import format_duration
from xce.wire.requests import JobInfo

_ENDINGS = {
    JobState.DONE: "succeeded",
    JobState.FAILED: "failed",
    JobState.TIMEOUT: "reached its time limit",
    JobState.CANCELLED: "was cancelled",
    JobState.LOST: "was lost",
}


def describe_state(job: JobInfo) -> str:
    name = f"{job.name}[{job.index}]" if job.array_id else job.name
    words, reason = [f"Job {job.id} ({name})"], job.reason
    if job.state is JobState.PENDING:
        words.append("is pending")
    elif job.state is JobState.RUNNING:
        words.append(f"has been running on {job.hosts} since {format_time(job.start_ns)}")
    else:
        words.append(_ENDINGS[job.state])
        if job.state is JobState.CANCELLED and job.cancelled_by:
            words.append(f"by {job.cancelled_by}")
            reason = ""
        if job.state is JobState.FAILED and job.exit_code >= 0:
            words.append(f"with exit code {job.exit_code}")
            words += [f"({number.name})" for number in Signals if job.exit_code == 128 + number]
        ran = f"after {format_duration(job.end_ns - job.start_ns)}"
        words.append(ran if job.start_ns else "before it started")
    return " ".join(words) + (f": {reason}." if reason else ".")
