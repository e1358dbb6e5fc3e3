"""`scancel`. Like Slurm's, it says nothing of a job that is already gone, unless it was to be signalled."""

import os
import signal
import sys

from msgspec.structs import replace

from xce.client import InputError, JobInfo, JobState
from xce.client.client import ACTIVE
from xce.client.values import parse_signal
from xce.slurm.commands.fields import label
from xce.slurm.commands.filters import filters
from xce.slurm.commands.program import DENIED, ENDED, PENDING, UNKNOWN_ID, Failure, say
from xce.slurm.commands.rows import Row, rows_of, singly
from xce.slurm.commands.site import JobName, Site, parse_ids, recent_jobs
from xce.slurm.commands.states import parse_states, stored_as
from xce.slurm.commands.syntax import CLUSTERS, Option, Options, Syntax, ignored, needless, refused
from xce.text.terminal import one_line
from xce.wire.requests import ListJobs

_FILTERS = [
    Option("-u --user=USER", "Only this user's jobs. Without ids, you are meant; root means everyone."),
    Option("--me", "Only your own."),
    Option("-t --state=STATE", "Only those that are PENDING, or RUNNING."),
    Option("-n --name --jobname=NAME", "Only those of this name."),
    Option("-p --partition=NAME", "Only those in this queue."),
    Option("-A --accounts --account=NAME", "Only those of this project."),
    Option("-q --qos=NAME", "Only those with this QOS."),
    Option("-w --nodelist=HOSTS", "Only those on these hosts."),
    Option("-R --reservation=NAME", "Only those that named this reservation."),
    Option("--wckeys --wckey=KEY", "Only those with this key."),
]
SYNTAX = Syntax(
    "scancel",
    "[OPTIONS] [ID[_INDEX][.STEP]]...",
    *_FILTERS,
    Option("-s --signal=NAME", "Send this signal to the tasks that `srun` started, and cancel nothing."),
    Option("-b --batch", "Send it to the script's shell alone."),
    Option("-f --full", "Send it to every process."),
    Option("-i --interactive", "Ask about each job."),
    Option("-Q --quiet", "Say nothing of jobs that have ended."),
    Option("-v --verbose", "Tell what is done."),
    CLUSTERS,
    *needless("--ctld"),
    *ignored("there are no burst buffers", "-H --hurry"),
    *refused("there are no federations", "--sibling=CLUSTER"),
    variables="accounts=ACCOUNT name partition qos state user wckeys=WCKEY verbose",
)
_DENIED_STATUS = 210  # the status that Slurm's gives for another user's job


def main(argv: list[str]) -> int:
    line = SYNTAX.parse(argv)
    options = SYNTAX.from_environment() | line.options
    for flag in ("batch", "full", "interactive"):
        if os.environ.get(f"SCANCEL_{flag.upper()}", "").lower() in ("true", "t"):
            options[flag] = ""
    names = parse_ids(" ".join(line.words), "Invalid job id {}")
    for each in _FILTERS:  # an unset variable must not widen what is cancelled
        if each.takes_value and each.name in options and not options[each.name].strip(", "):
            raise Failure(f"--{each.name} needs a value")
    if not (names or any(each.name in options for each in _FILTERS)):
        raise Failure("No job identification provided")
    try:
        number = parse_signal(options.get("signal", "KILL"))
    except InputError:
        raise Failure(f"Unknown job signal: {options['signal'][:40]}", bare=True) from None
    with Site() as site:
        return _Cancelling(site, options, number).run(names)


class _Cancelling:
    def __init__(self, site: Site, options: Options, number: int) -> None:
        self._site, self._options, self._number = site, options, number
        self._status = 0
        self._cancels = number == signal.SIGKILL
        complaint = "Invalid job state specified: {}\nValid job states are PENDING, RUNNING, and SUSPENDED"
        named = stored_as(parse_states(options.get("state", "PD,R"), complaint, bare=True))
        self._states = tuple(state for state in named if state in ACTIVE)
        if named and not self._states:
            raise Failure(complaint.format(options["state"]), bare=True)

    def run(self, names: list[JobName]) -> int:
        whole_job = ("", "extern", "batch") if self._cancels else ("", "extern")
        whole = [name for name in names if name.step in whole_job]
        if whole or not names:
            scope = "all" if "full" in self._options else "batch" if "batch" in self._options else "steps"
            self._act(self._find(whole), "" if self._cancels else scope)
        for name in set(names).difference(whole):
            step = None if name.step == "batch" else int(name.step)
            self._act(self._find([name]), "batch" if step is None else "steps", step)
        return self._status

    def _find(self, names: list[JobName]) -> list[JobInfo]:
        site, options = self._site, self._options
        users = site.users(options)
        if not (users or names or os.getuid() == 0):
            users = [site.user]
        query = ListJobs(states=self._states, name=options.get("name", ""), fold="interactive" not in options)
        query = replace(query, brief=not options.keys() & {"reservation", "wckeys"})
        jobs, tests = singly(site.find(names, query, users)) if self._states else [], filters(options)
        if not jobs and (strangers := site.strangers(users)):
            raise Failure(f"Invalid user name: {strangers[0]}")
        found = {each for job in jobs for each in (job.id, job.array_id)}
        if not any(each.name in options for each in _FILTERS):
            self._report_gone([name for name in names if name.id not in found])
        jobs = [job for job in jobs if all(test(Row.of(site, job)) for test in tests)]
        for job in jobs:
            if job.user != site.user and not site.is_admin:
                self._complain(job.array_id or job.id, DENIED, _DENIED_STATUS)
        return [job for job in jobs if (job.user == site.user or site.is_admin) and self._confirmed(job)]

    def _report_gone(self, names: list[JobName]) -> None:
        ended = self._site.find(names, recent_jobs()) if names and self._cancels else ()
        known = {each for job in ended for each in (job.id, job.array_id)}
        for name in names:
            if "verbose" in self._options and self._cancels:
                say("scancel", f"Terminating job {name}")
            why = ENDED if name.id in known else UNKNOWN_ID
            self._complain(name.id, why, int(not self._cancels or bool(name.step)))

    def _act(self, jobs: list[JobInfo], scope: str, step: int | None = None) -> None:
        if "verbose" in self._options:
            for row, *_ in rows_of(self._site, jobs, True, ()):
                say("scancel", f"{f'Signal {self._number} to' if scope else 'Terminating'} job {label(row)}")
        if not scope:
            ids = [each.id for job in jobs for each in job.members]
            self._site.control("cancel", ids, state=self._states[0] if len(self._states) == 1 else None)
            return
        running = [job for job in jobs if job.state is JobState.RUNNING]
        for each in {job.array_id or job.id for job in jobs} - {job.array_id or job.id for job in running}:
            self._complain(each, PENDING, 1)
        ids = [job.id for job in running]
        for note in self._site.control("signal", ids, signal=self._number, scope=scope, step=step).notes:
            say("scancel", f"error: {note}")
            self._status = self._status or 1

    def _complain(self, job_id: int, why: str, status: int) -> None:
        if why == DENIED or ((status or "verbose" in self._options) and "quiet" not in self._options):
            say("scancel", f"error: Kill job error on job id {job_id}: {why}")
            self._status = max(self._status, status)

    def _confirmed(self, job: JobInfo) -> bool:
        while "interactive" in self._options:
            what = f"job_id={label(Row.of(self._site, job))} name={one_line(job.name)} partition={job.queue}"
            print(f"{'Cancel' if self._cancels else 'Signal'} {what} [y/n]? ", end="", flush=True)
            if (answer := sys.stdin.readline()[:1].lower()) in ("y", "n", ""):
                return answer == "y"
        return True
