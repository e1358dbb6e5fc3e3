"""`squeue`. A cell is worked out once for all the jobs that the controller has found alike."""

import time
from collections.abc import Callable
from itertools import chain, repeat
from typing import Any

from msgspec.structs import replace

from xce.client import JobInfo, JobState
from xce.core.model.specs import NEVER
from xce.slurm.commands import fields, layout
from xce.slurm.commands.fields import FIELDS, Field
from xce.slurm.commands.filters import by_step, filters
from xce.slurm.commands.layout import Formatted, format_options, short_clock
from xce.slurm.commands.program import Failure, say
from xce.slurm.commands.rows import Row, rows_of, singly, steps_of
from xce.slurm.commands.site import Site, parse_ids, recent_jobs
from xce.slurm.commands.states import CODES, parse_states, stored_as
from xce.slurm.commands.syntax import CLUSTERS, VERBOSE, Option, Options, Syntax, items, needless, refused
from xce.text.terminal import one_line, one_line_each

SYNTAX = Syntax(
    "squeue",
    "[OPTIONS]",
    Option("-j --jobs[=IDS]", "Only these jobs, arrays and tasks."),
    Option("-u --user --users=USERS", "Only the jobs of these users."),
    Option("--me", "Only your own."),
    Option("-t --states=STATES", "Only those in these states, or `all`."),
    Option("-n --name=NAMES", "Only those of these names."),
    Option("-p --partition --partitions=NAMES", "Only those in these queues."),
    Option("-A --accounts=NAMES", "Only those of these projects."),
    Option("-q --qos=NAMES", "Only those with one of these QOS."),
    Option("-w --nodelist --nodes=HOSTS", "Only those on these hosts."),
    Option("-L --licenses=NAMES", "Only those that use these shared resources."),
    Option("-R --reservation=NAME", "Only your jobs that named this reservation."),
    Option("-s --steps[=IDS]", "List the steps of running jobs."),
    Option("--start", "List pending jobs, with the expected start of the first few."),
    *format_options("%.18i %j", "P,t,-p", "JobID:.18,Name"),
    Option("-l --long", "Add the time limit."),
    Option("-r --array", "A row for each pending task."),
    Option("-P --priority", "A row for each queue that a job waits in."),
    Option("--noconvert", "Sizes in MiB."),
    Option("-i --iterate=SECONDS", "Report again and again."),
    CLUSTERS,
    *needless("-a --all", "--hide", "--local", "--federation"),
    *needless("--sibling", "--array-unique", "--only-job-state"),
    VERBOSE,
    *refused("use `xce jobs --json`", "--json", "--yaml"),
    variables="accounts=ACCOUNT array name=NAMES licenses partition priority qos sort states user=USERS "
    "format Format=FORMAT2",
)
MAX_RANKED = 5_000  # past so many jobs, those that are alike stay together unless priorities are asked for
FORECASTS, FORECASTS_S = 20, 5.0  # the most that `--start` asks for, and how long it goes on asking

_FORMATS = {
    "steps": "%.15i %.8j %.9P %.8u %.9M %N",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "": "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
}
# What no job of XCE's has, under what Slurm prints for a job without it.
_UNSET = {
    "(null)": "SchedNodes SCHEDNODES Y, admin_comment, system_comment, BurstBuffer BURST_BUFFER, Container, "
    "BurstBufferState BURST_BUFFER_STATE, ClusterFeature CLUSTER_FEATURES, MCSLabel, Network, Prefer",
    "N/A": "CoreSpec CORE_SPEC X, cpus-per-tres, mem-per-tres, tres-bind, tres-freq, tres-per-socket, "
    "Deadline, HetJobID HET_JOB_ID, HetJobIDSet HET_JOB_ID_SET, HetJobOffset HET_JOB_OFFSET, "
    "NTPerCore NTASKS_PER_CORE, NTPerSocket NTASKS_PER_SOCKET, ResizeTime RESIZE_TIME, tres-per-step, "
    "PreemptTime PREEMPT_TIME, LastSchedEval LAST_SCHED_EVAL",
    "NA": "Origin, OriginRaw ORIGIN_RAW, SiblingsActive ACTIVE_SIBLINGS, SiblingsViable VIABLE_SIBLINGS",
    "0": "Contiguous CONTIGUOUS O, MinTmpDisk MIN_TMP_DISK d, AllocSID ALLOC_SID, AssocID ASSOC_ID, Reboot, "
    "BoardsPerNode BOARDS_PER_NODE, NTPerBoard NTASKS_PER_BOARD, SPerBoard SOCKETS_PER_BOARD, "
    "ReqSwitch REQ_SWITCH, DerivedEC DERIVED_EC",
    "0:00": "DelayBoot DELAY_BOOT, MinTime TIME_MIN, Wait4Switch",
    "*": "Sockets SOCKETS_PER_NODE H, Cores CORES_PER_SOCKET I, Threads THREADS_PER_CORE J",
    "*:*:*": "SCT S:C:T z",
    "NotSet": "Profile",
    "": "SelectJobInfo  s",
}


def _fixed(spelling: str, text: str) -> Field:
    header = "" if " " in spelling else f" {spelling.upper().replace('-', '_')}"
    return Field(spelling + header, "", "plain", lambda row: text)


UNSET = [_fixed(each, text) for text, some in _UNSET.items() for each in some.split(", ")]
KNOWN = layout.by_key((*FIELDS, *UNSET))
_FOR_STEPS = {"i": KNOWN["stepid"], "A": KNOWN["numtasks"]}


def main(argv: list[str]) -> None:
    line = SYNTAX.parse(argv)
    options, words = line.options, line.words
    for option in ("jobs", "steps"):  # whose values may also follow after a space
        if words and options.get(option) == "":
            options[option] = words.pop(0) or ","
    if words:
        raise Failure(f"Unrecognized option: {words[0]}")
    defaults = SYNTAX.from_environment()
    if options.keys() & {"format", "Format", "long", "start"}:
        defaults = {name: value for name, value in defaults.items() if name.lower() != "format"}
    options = defaults | options
    report = _Report(options)
    for _ in layout.repeating(options):
        with Site() as site:
            report.print(site)


class _Report:
    def __init__(self, options: Options) -> None:
        self._options = options
        usual = next(text for option, text in _FORMATS.items() if option in options or not option)
        self._table = Formatted("squeue", options, usual, KNOWN | (_FOR_STEPS if "steps" in options else {}))
        usual_order = "P,i" if "steps" in options else "S" if "start" in options else "P,t,-p"
        self._sort = options.get("sort", usual_order)
        shown = self._table.shown
        keys = [self._table.sort_field(key.lstrip("+-")) for key in items(self._sort)]
        self._needs = {field.needs for field in (*keys, *shown)}
        self._extras = {field.extra for field in (*keys, *shown) if field.extra}
        self._extras |= options.keys() & {"reservation"}
        if "steps" in options or "past" in self._needs:
            self._needs.add("details")
        self._ranks_all = any(field.needs == "priority" for field in (*shown, *keys * ("sort" in options)))
        self._names = parse_ids(f"{options.get('jobs', '')},{options.get('steps', '')}", "Invalid job id: {}")
        self._states = parse_states(
            options.get("states", "PD" if "start" in options else "PD,R,CG"),
            f"Invalid job state specified: {{}}\nValid job states include: {','.join(CODES)}",
        )
        self._styles = fields.styles(short_clock, "N/A", "M" if "noconvert" in options else "")

    def print(self, site: Site) -> None:
        jobs, differing = self._jobs(site), {"own"}
        if "priority" in self._needs:
            if self._ranks_all or sum(len(job.siblings) for job in jobs) < MAX_RANKED:
                differing.add("priority")
            site.learn_priorities(jobs, "priority" in differing)
        groups = self._groups(site, jobs)

        def values(field: Field, read: Callable[[Row], Any]) -> list[Any]:
            if field.needs in differing:
                return list(map(read, chain.from_iterable(groups)))
            return list(chain.from_iterable(repeat(read(group[0]), len(group)) for group in groups))

        def sort_values(key: str) -> list[Any]:
            field = self._table.sort_field(key)
            if field.kind in ("moment", "limit"):  # none comes last
                return values(field, lambda row: field.read(row) or NEVER)
            return values(field, field.order or (field.read if field.kind != "tres" else lambda row: 0))

        def cells(field: Field) -> list[str]:
            style, read = self._styles[field.kind], field.read
            if field.needs not in differing:
                return values(field, lambda row: one_line(style(read(row))))
            return one_line_each(list(map(style, values(field, read))))

        ids = [row.own.id for group in groups for row in group]
        order = layout.sorted_by(sorted(range(len(ids)), key=ids.__getitem__), self._sort, sort_values)
        shown = self._table.shown
        rows = zip(*map(cells, shown), strict=True) if shown else [()] * len(ids)
        self._table.print(rows, order, uncut=[field for field in shown if field.kind in ("span", "limit")])

    def _groups(self, site: Site, jobs: list[JobInfo]) -> list[list[Row]]:
        options = self._options
        if "start" in options:
            jobs = singly(jobs)
            _forecast(site, jobs)
        if "priority" in options:
            jobs = [replace(job, queue=queue) for job in jobs for queue in job.queue.split(",")]
        groups = rows_of(site, jobs, "array" not in options, self._names)
        if "steps" not in options:
            return list(groups)
        steps = (step for group in groups for step in steps_of(group[0]) if not step.job.end_ns)
        return [[step] for step in filter(by_step(self._names), steps)]

    def _jobs(self, site: Site) -> list[JobInfo]:
        options, names, users = self._options, self._names, site.users(self._options)
        states = (JobState.RUNNING,) if "steps" in options else stored_as(self._states)
        recent = recent_jobs()
        query = replace(recent, states=states, brief="details" not in self._needs, past="past" in self._needs)
        query = replace(query, fold=query.brief or "array" not in options, extras=tuple(self._extras))
        names_nothing = ("user" in options and not users) or (options.get("jobs") and not names)
        found = list(site.find(names, query, users)) if states and not names_nothing else []
        if len(names) == 1 and not found and not any(site.find(names, recent)):
            raise Failure("slurm_load_jobs error: Invalid job id specified", bare=True)
        for user in site.strangers(set(users) - {job.user for job in found}):
            say("squeue", f"error: Invalid user: {user}")
        if wanted := items(options.get("name", "").lower()):
            found = [job for job in singly(found) if job.name.lower() in wanted]
        tests = [lambda row: fields.state(row) in self._states, *filters(options)]
        return [job for job in found if all(test(Row.of(site, job)) for test in tests)]


def _forecast(site: Site, jobs: list[JobInfo]) -> None:
    """Each forecast runs a copy of the scheduler, so only the first few jobs get one."""
    deadline = time.monotonic() + FORECASTS_S
    for job in [job for job in jobs if job.cause and not job.held][:FORECASTS]:
        if time.monotonic() < deadline and (forecast := site.why(job.id).forecast) and forecast.start_ns:
            site.expected_ns[job.id] = forecast.start_ns
