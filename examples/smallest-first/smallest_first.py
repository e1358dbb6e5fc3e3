"""A picker that runs the jobs with the least work first."""

from xce.pickers import Job, picker


@picker("smallest_first")
def smallest_first(job: Job) -> int:
    return job.slots * job.limit_ns
