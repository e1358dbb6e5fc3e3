"""`sacct`. It prints as the pages come, so a long history takes little memory."""

import os
import re
import time
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from msgspec.structs import replace

from xce.client import JobInfo, JobState, XceError
from xce.slurm.commands import layout
from xce.slurm.commands.amounts import moment_ns
from xce.slurm.commands.fields import FIELDS, Field, styles
from xce.slurm.commands.filters import by_step, filters
from xce.slurm.commands.layout import RULED_OPTIONS, Ruled, widths_of
from xce.slurm.commands.program import Failure
from xce.slurm.commands.rows import Row, attempts_of, rows_of, steps_of
from xce.slurm.commands.site import Site, parse_ids
from xce.slurm.commands.states import parse_states, state_of
from xce.slurm.commands.syntax import CLUSTERS, VERBOSE, Option, Options, Syntax, items, needless, refused
from xce.text.units import SECOND_NS, format_clock
from xce.wire.requests import MAX_PAGE, ListJobs

SYNTAX = Syntax(
    "sacct",
    "[OPTIONS]",
    Option("-j --jobs=IDS", "Only these jobs, arrays, tasks and steps, however old."),
    Option("-S --starttime=TIME", "The start of the period; by default, midnight."),
    Option("-E --endtime=TIME", "Its end; by default, now."),
    Option("-s --state=STATES", "Only the jobs that were in these states during it."),
    Option("-T --truncate", "Cut starts and ends to the period."),
    Option("-u --user --uid=USERS", "The jobs of these users, in place of your own."),
    Option("-a --allusers", "Everyone's."),
    Option("-g --group --gid=GROUPS", "Only those of users with these primary groups."),
    Option("-A --accounts=NAMES", "Only those of these projects."),
    Option("-r --partition=NAMES", "Only those in these queues."),
    Option("-q --qos=NAMES", "Only those with one of these QOS."),
    Option("--name=NAMES", "Only those of these names."),
    Option("-N --nodelist=HOSTS", "Only those that ran on these hosts."),
    Option("-i --nnodes=N[-N]", "Only those on so many hosts."),
    Option("-I --ncpus=N[-N]", "Only those with so many slots."),
    Option("-k --timelimit-min=TIME", "Only those with this time limit or, with -K, at least this."),
    Option("-K --timelimit-max=TIME", "With -k, the longest limit."),
    Option("-C --constraints=FEATURES", "Only your jobs that asked for all of these."),
    Option("-W --wckeys=KEYS", "Only your jobs with these keys."),
    Option("-R --reason=REASONS", "Only those that now wait for these reasons."),
    Option("-X --allocations", "Leave out steps."),
    Option("-D --duplicates", "Add the attempts after which a job was requeued."),
    Option("--array", "A row for each pending task."),
    Option("-o --format --fields=FIELDS", "The columns, as in `JobID,State%20`."),
    Option("-b --brief", "The id, the state and the exit code."),
    Option("-l --long", "Many columns."),
    Option("-e --helpformat", "List the fields."),
    *RULED_OPTIONS,
    Option("--delimiter=TEXT", "In place of `|`."),
    Option("--units=UNIT", "Sizes in K, M, G, T or P."),
    Option("--noconvert", "Requests in MiB, and use in bytes."),
    CLUSTERS,
    *needless("-L --allclusters", "--local", "--federation", "--use-local-uid", "--whole-hetjob[=YES]"),
    VERBOSE,
    *refused("use `xce jobs --json`", "--json", "--yaml"),
    *refused("use `scontrol write batch_script ID` before the job ends", "-B --batch-script"),
    *refused("no report shows a job's environment", "--env-vars"),
    *refused("there is no job completion log", "-c --completion", "-f --file=FILE"),
    *refused("jobs have no such attribute", "-x --associations=IDS", "-F --flags=FLAGS"),
)

_USUAL = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_SETS = {
    "brief": "JobID,State,ExitCode",
    "long": "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,"
    "MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,"
    "AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,"
    "ReqMem,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,"
    "MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,ReqTRES,AllocTRES,TRESUsageInAve,TRESUsageInMax,"
    "TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,"
    "TRESUsageInTot,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot",
}
# The fields that are always empty, with their widths: what no job of XCE's has, and what it does not measure.
UNSET = widths_of("""AdminComment:15 AssocID:7 BlockID:16 Container:19 DBIndex:-10 Extra:14 FailedNode:10
    Flags:19 Layout:9 McsLabel:12 QOSRAW:6 ReqCPUFreq:10 ReqCPUFreqGov:13 ReqCPUFreqMax:13 ReqCPUFreqMin:13
    ReservationId:8 SystemComment:15 WCKeyID:10""")
UNMEASURED = widths_of("""AveCPUFreq:10 AveDiskRead:14 AveDiskWrite:14 AvePages:10 AveVMSize:10
    ConsumedEnergy:14 ConsumedEnergyRaw:17 MaxDiskRead:12 MaxDiskReadNode:15 MaxDiskReadTask:15
    MaxDiskWrite:12 MaxDiskWriteNode:16 MaxDiskWriteTask:16 MaxPages:8 MaxPagesNode:12 MaxPagesTask:14
    MaxVMSize:10 MaxVMSizeNode:14 MaxVMSizeTask:14 SystemCPU:10 UserCPU:10""")
_PARTS = ("Ave", "Max", "MaxNode", "MaxTask", "Min", "MinNode", "MinTask", "Tot")
_TRES_USAGE = [f"TRESUsage{way}{part}" for way in ("In", "Out") for part in _PARTS]
UNMEASURED |= {name: len(name) for name in _TRES_USAGE}
_EMPTY = [Field("", f"{name} {n}", "plain", lambda row: None) for name, n in (UNSET | UNMEASURED).items()]
BY_NAME = {
    field.sacct.split()[0]: field
    for field in sorted((*FIELDS, *_EMPTY), key=lambda field: field.sacct.lower())
    if field.sacct
}
_PREFERRED = ("Start", "NCPUS", "Timelimit", "Partition")  # by an abbreviation that fits others too
_WIDTHS = {name: int(BY_NAME[name].sacct.split()[1]) for name in (*_PREFERRED, *BY_NAME)}
_LISTS = ("jobs", "state", "user", "group", "accounts", "partition", "qos", "name", "nodelist")


def main(argv: list[str]) -> None:
    line = SYNTAX.parse(argv)
    if line.words:
        raise Failure(f"Unknown arguments: {' '.join(line.words)}")
    options = line.options
    for name in options.keys() & _LISTS:  # these add up
        options[name] = ",".join(value for each, value in line.given if each == name)
    if "helpformat" in options:
        names = list(BY_NAME)
        for at in range(0, len(names), 4):
            print(" ".join(name.ljust(19) for name in names[at : at + 4]))
        return
    chosen = ",".join(_SETS.get(name, value) for name, value in line.given if name in ("format", *_SETS))
    chosen = chosen or os.environ.get("SACCT_FORMAT") or _USUAL
    every = ",".join(rf"{name}\1" for name in BY_NAME)  # each with the width that `all` is given
    chosen = re.sub(r"(?i)(?<![^,])all?(%[^,]*)?(?![^,])", every, chosen)
    table = Ruled(chosen, _WIDTHS, options, 'sacct: error: Invalid field requested: "{}"')
    if lacking := [name for name in table.names if name in UNMEASURED]:
        named = ", ".join(lacking[:3]) + "..." * (len(lacking) > 3)
        SYNTAX.ignore(f"the field {named}", "XCE does not measure it")
    cells = [_cell(BY_NAME[name], options) for name in table.names]
    with Site() as site:
        rows = _History(site, options, "Priority" in table.names).rows()
        table.print([cell(row) for cell in cells] for row in rows)


def _cell(field: Field, options: Options) -> Callable[[Row], str]:
    unit = options.get("units", "M" if "noconvert" in options else "").upper()
    if unit not in ("", *layout.UNITS):
        raise Failure(f"--units takes one of {', '.join(layout.UNITS)}, not {unit[:20]!r}")
    in_bytes = "noconvert" in options and "units" not in options
    own: dict[str, Callable[[Any], str]] = {
        "text": str,
        "seconds": lambda span_ns: str(span_ns // SECOND_NS),
        "cpu": _cpu_time,
        "size": lambda mib: layout.size(mib, unit) if mib else "0?",
        "peak": lambda mib: str(mib << 20) if in_bytes else layout.size(mib, unit or "K"),
        "tres": lambda amounts: layout.tres(dict(sorted(amounts.items())), unit),
    }
    style = (styles(format_clock, "Unknown") | own)[field.kind]
    only = "".join(field.sacct.split()[2:])

    def cell(row: Row) -> str:
        value = None if only == ("job" if row.step else "step") else field.read(row)
        return "" if value is None else style(value)

    return cell


def _cpu_time(cpu_ns: int) -> str:
    text, milliseconds = format_clock(cpu_ns), cpu_ns // 1_000_000
    return f"{text[3:]}.{milliseconds % 1000:03}" if milliseconds and text.startswith("00:") else text


class _History:
    def __init__(self, site: Site, options: Options, ranks: bool) -> None:
        self._site, self._options, self._ranks = site, options, ranks
        ids, states = options.get("jobs", ""), options.get("state", "")
        self._names = parse_ids(ids, "sacct: fatal: Bad job/step specified: {}", bare=True)
        self._states = parse_states(states, "sacct: fatal: unrecognized job state value '{}'", bare=True)
        self._tests = filters(options)
        self._job_names = items(options.get("name", ""))
        self._users = site.users(options)
        if not (self._users or self._names or "allusers" in options or os.getuid() == 0):
            self._users = [site.user]
        now_s = int(time.time())
        midnight_s = int(time.mktime((*time.localtime()[:3], 0, 0, 0, 0, 0, -1)))
        usual_s = 0 if self._names else now_s if self._states else midnight_s
        self._since_s = _seconds(options["starttime"]) if "starttime" in options else usual_s
        is_instant = self._states and "starttime" in options and self._since_s
        usual_s = self._since_s if is_instant else now_s
        self._until_s = _seconds(options["endtime"]) if "endtime" in options else usual_s
        self._is_open = not ("endtime" in options or is_instant)  # the cluster's clock may be ahead
        if self._since_s > self._until_s:
            start, end = (layout.moment(each * SECOND_NS) for each in (self._since_s, self._until_s))
            raise Failure(f"Start time ({start}) requested is after end time ({end}).")

    def rows(self) -> Iterator[Row]:
        """Ask for the first page at once, so that a failure comes before the header."""
        query = ListJobs(
            states=() if self._names else tuple(JobState),
            name=self._job_names[0] if len(self._job_names) == 1 else "",
            until_ns=0 if self._is_open else max(1, (self._until_s + 1) * SECOND_NS),
            ended_since_ns=max(0, self._since_s * SECOND_NS),
            fold="array" not in self._options,
            past=True,
        )
        jobs = self._site.find(self._names, query, self._users)
        pages = iter(lambda: list(islice(jobs, MAX_PAGE)), [])
        first = next(pages, [])
        if not first and (strangers := self._site.strangers(self._users)):
            raise Failure(f"Invalid user id: {strangers[0]}")
        return self._rows(chain.from_iterable(map(self._ranked, chain([first], pages))))

    def _ranked(self, page: list[JobInfo]) -> list[JobInfo]:
        self._site.learn_priorities(page if self._ranks else ())
        return page

    def _rows(self, jobs: Iterator[JobInfo]) -> Iterator[Row]:
        options, site, is_named = self._options, self._site, by_step(self._names)
        for row, *_ in rows_of(site, jobs, "array" not in options, self._names):
            if self._job_names and row.job.name not in self._job_names:
                continue
            attempts = [each for each in attempts_of(row) if self._in_period(each)]
            for each in attempts if "duplicates" in options else attempts[-1:]:
                if not all(test(each) for test in self._tests):
                    continue
                for part in (each, *(() if "allocations" in options else steps_of(each))):
                    if "allocations" in options or is_named(part):
                        yield self._truncated(part) if "truncate" in options else part

    def _in_period(self, row: Row) -> bool:
        job, since_s = row.job, self._since_s
        moments_ns = job.submit_ns, job.eligible_ns, job.start_ns, job.end_ns
        submit_s, eligible_s, start_s, end_s = (each // SECOND_NS for each in moments_ns)
        until_s = max(self._until_s, start_s, end_s, submit_s) if self._is_open else self._until_s
        lasts, was_eligible = not end_s or end_s >= since_s, 0 < eligible_s <= until_s
        if not self._states:
            return lasts and (was_eligible or bool(self._names))
        return (
            ("PENDING" in self._states and was_eligible and (start_s > since_s if start_s else lasts))
            or ("RUNNING" in self._states and 0 < start_s <= until_s and lasts)
            or ((row.outcome or state_of(job)) in self._states and 0 < end_s <= until_s and lasts)
        )

    def _truncated(self, row: Row) -> Row:
        job, since_ns, until_ns = row.job, self._since_s * SECOND_NS, self._until_s * SECOND_NS
        end_ns = min(job.end_ns or until_ns, until_ns)
        start_ns = job.start_ns and min(max(job.start_ns, since_ns), end_ns)
        return replace(row, job=replace(job, start_ns=start_ns, end_ns=end_ns, elapsed_ns=end_ns - start_ns))


def _seconds(text: str) -> int:
    try:
        return moment_ns(text, past=True) // SECOND_NS
    except (XceError, ValueError, OverflowError):
        raise Failure(f"Invalid time specification (pos=0): {text[:80]}", bare=True) from None
