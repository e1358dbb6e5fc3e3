"""`scontrol`: which word does what, and the changes that it makes. `records` has what it shows."""

import re
import shlex
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from xce.client import JobInfo, JobState, XceError
from xce.client.client import ACTIVE
from xce.slurm.commands import VERSION, amounts, fields
from xce.slurm.commands.program import BAD_TIME, DENIED, PENDING, UNKNOWN_ID, Failure, Rejected, say
from xce.slurm.commands.rows import Row, singly
from xce.slurm.commands.site import JobName, Site, parse_ids, recent_jobs
from xce.slurm.commands.syntax import CLUSTERS, Option, Options, Syntax, ignored, needless, refused
from xce.wire.requests import MAX_IDS, Changed, ListJobs, LogChunk, Modify, ReadScript, Requeue

SYNTAX = Syntax(
    "scontrol",
    "[OPTIONS] show|update|hold|release|requeue|requeuehold|wait_job|write|ping|version ...",
    Option("-o --oneliner", "Each record on one line."),
    Option("-Q --quiet", "No warnings."),
    CLUSTERS,
    *needless("-a --all", "--hide", "-F --future", "--local", "--federation", "--sibling"),
    *ignored("there is no more to tell", "-d --details", "-v --verbose"),
    *refused("a command acts as whoever runs it", "-u --uid=USER"),
    *refused("use the `--json` of `xce jobs`, `xce hosts` or `xce queues`", "--json", "--yaml"),
)
REFUSED = {
    "suspend resume": "a job cannot be suspended; `scancel --full --signal=STOP` stops its processes",
    "top": "lower your other jobs with `scontrol update JobId=ID Nice=N`",
    "create delete": "use `xceadmin reservation`, or change the config",
    "reconfigure": "use `xceadmin config push`",
    "abort cancel_reboot cluster completing fsdampeningfactor listpids notify pidinfo reboot schedloglevel "
    "setdebug setdebugflags shutdown takeover token": "it has no counterpart",
}
_FINISHED, _STARTED = "Job has already finished", "Job is no longer pending execution"


def main(argv: list[str]) -> int:
    line = SYNTAX.parse(argv)
    status = 0
    for words in [line.words] if line.words else map(_split, sys.stdin):
        if words[:1] in (["exit"], ["quit"]):
            break
        if words:
            with Site() as site:
                status |= _Session(site, line.options).run(words)
    return status


def _split(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise Failure(f"cannot read {line.strip()[:80]!r}: {error}") from None


def _memory(text: str) -> str:
    if not (mib := amounts.size_mib({"mem": text}, "mem")):
        raise ValueError
    return f"{mib}M"


# What `update` may change of a job: the field of `Modify`, and how its value is read.
JOB_KEYS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "TimeLimit": ("limit_ns", amounts.limit_ns),
    "Partition": ("queue", str),
    "Account": ("project", str),
    "QOS": ("qos", str),
    "MinMemoryNode": ("memory", _memory),
    "MinMemoryCPU": ("memory", lambda text: f"{_memory(text)}/slot"),
    "Nice": ("priority", lambda text: -int(text)),
    "Priority": ("priority", int),
    "StartTime": ("begin_ns", amounts.moment_ns),
    "EligibleTime": ("begin_ns", amounts.moment_ns),
    "ArrayTaskThrottle": ("throttle", int),
    "JobName": ("name", str),
    "Name": ("name", str),
    "Comment": ("comment", str),
}


class _Session:
    def __init__(self, site: Site, options: Options) -> None:
        self._site, self._options = site, options
        self._status = 0

    def run(self, words: list[str]) -> int:
        commands: dict[str, Callable[[list[str]], object]] = {
            "show": self._show,
            "update": self._update,
            "hold": partial(self._hold, "hold"),
            "uhold": partial(self._hold, "hold"),
            "release": partial(self._hold, "release"),
            "requeue": self._requeue,
            "requeuehold": partial(self._requeue, hold=True),
            "write": self._write,
            "wait_job": self._wait,
            "ping": lambda _: self._show(["ping"]),
            "version": lambda _: print(f"slurm {VERSION}"),
            "help": lambda _: SYNTAX.parse(["--help"]),
        }
        word = words[0].lower()
        refusals = {each: why for some, why in REFUSED.items() for each in some.split()}
        matches = [each for each in (*commands, *refusals) if each.startswith(word) and word]
        if not matches or (len(word) < 3 and word not in ("sh", "u", "up")):
            raise Failure(f"invalid keyword: {words[0][:80]}", bare=True)
        if (name := word if word in matches else matches[0]) in refusals:
            raise Failure(f"{name} is not supported by XCE: {refusals[name]}")
        if not words[1:] and name not in ("ping", "version", "help"):
            raise Failure(f"too few arguments for keyword:{words[0]}", bare=True)
        commands[name](words[1:])
        return self._status

    def _show(self, words: list[str]) -> None:
        from xce.slurm.commands.records import show

        self._status |= show(self._site, words, "oneliner" in self._options)

    def _write(self, words: list[str]) -> None:
        if not "batch_script".startswith(words[0].lower()) or len(words) not in (2, 3):
            raise Failure("XCE has only `scontrol write batch_script ID [FILE]`")
        for name in parse_ids(words[1], "Invalid job id {}")[:1]:
            script = self._site.request(ReadScript(name.id), LogChunk).data
            if (path := "".join(words[2:]) or f"slurm-{name.id}.sh") == "-":
                sys.stdout.buffer.write(script)
            else:
                with open(path, "wb") as file:
                    file.write(script)
                print(f"batch script for job {name.id} written to {path}")

    def _wait(self, words: list[str]) -> None:
        """Hosts need no time to get ready, so there is nothing to wait for."""
        for name, jobs in self._jobs(words):
            if _in(jobs, JobState.RUNNING):
                say("scontrol", f"Nodes are ready for job {name}")
            else:
                self._fail(name, PENDING)

    def _hold(self, action: str, words: list[str]) -> None:
        changing = []
        for name, jobs in self._jobs(words):
            pending = _in(jobs, JobState.PENDING)
            if action == "hold" and not pending and "quiet" not in self._options:
                say("scontrol", f"warning: job {name.id} has started, so it is not held")
            changing += [job for job in pending if job.held != (action == "hold")]
        self._report(self._site.control(action, set(_ids(changing))))

    def _requeue(self, words: list[str], hold: bool = False) -> None:
        if unknown := [word for word in words if word.lower().startswith(("state=", "incomplete"))]:
            raise Failure(f"{unknown[0][:40]} is not supported by XCE: a requeued job is pending, or held")
        for name, jobs in self._jobs(words, ended_too=True):
            if started := [job for job in jobs if job.state is not JobState.PENDING]:
                # Of an array, those that succeeded or were cancelled are left as they are.
                able = [job for job in started if job.state not in (JobState.DONE, JobState.CANCELLED)]
                self._report(self._site.change(Requeue(_ids(able or started), hold)))
            else:
                self._fail(name, PENDING)

    def _update(self, words: list[str]) -> None:
        if "=" not in words[0] and words[1:]:  # as in `update job 12`
            words = [f"{words[0]}={words[1]}", *words[2:]]
        keys = {key.lower(): value for key, _, value in (word.partition("=") for word in words)}
        if hosts := keys.pop("nodename", None) or keys.pop("node", None):
            self._update_hosts(amounts.hosts(hosts), keys)
        elif ids := next((key for key in ("jobid", "job", "jobname", "name") if key in keys), None):
            self._update_jobs([keys.pop(ids) if ids in ("jobid", "job") else f"name={keys.pop(ids)}"], keys)
        elif keys.keys() & {"partitionname", "partition", "reservationname", "reservation", "stepid"}:
            raise Failure("only jobs and nodes can be updated on XCE; change the config for the rest")
        else:
            raise Failure("No valid entity in update command", bare=True)

    def _update_hosts(self, names: list[str], keys: dict[str, str]) -> None:
        state, note = keys.pop("state", "").lower(), keys.pop("reason", "")
        if keys or state not in ("drain", "resume", "undrain", "idle"):
            raise Failure("of a node, XCE updates only State=DRAIN, with a Reason, and State=RESUME")
        if state == "drain":
            self._site.close_hosts(*names, note=note)
        else:
            self._site.open_hosts(*names)

    def _update_jobs(self, words: list[str], keys: dict[str, str]) -> None:
        if keys == {"priority": "0"}:  # which is how Slurm holds a job
            self._hold("hold", words)
            return
        changes, sign = _changes(keys)
        if "qos" in changes and changes["qos"] in self._site.implied_qos:
            changes["qos"] = ""
        of_arrays = {key: changes.pop(key) for key in ("name", "comment", "throttle") if key in changes}
        alike: dict[tuple[tuple[str, Any], ...], list[int]] = {}  # ids by their changes: one request for each
        for name, jobs in self._jobs(words):
            try:
                if changes.keys() - {"limit_ns"} and not (jobs := _in(jobs, JobState.PENDING)):
                    raise Rejected(_STARTED)
                own = self._settled(changes, sign, jobs)
            except Rejected as refusal:
                self._fail(name, refusal.words)
                continue
            alike.setdefault(tuple(own.items()), []).extend(_ids(jobs))
            alike.setdefault(tuple(of_arrays.items()), []).extend(_ids(jobs) if name.indices else [name.id])
        for some, ids in alike.items():
            for at in range(0, len(ids) if some else 0, MAX_IDS):
                self._report(self._site.request(Modify(tuple(ids[at : at + MAX_IDS]), **dict(some)), Changed))

    def _settled(self, changes: dict[str, Any], sign: int, jobs: list[JobInfo]) -> dict[str, Any]:
        """Return the changes for one id, of which some depend on what its jobs have now."""
        own, first = dict(changes), jobs[0]
        if sign:
            limit_ns, *others = {fields.limit_ns(Row.of(self._site, job)) for job in jobs}
            own["limit_ns"] = limit_ns + sign * changes["limit_ns"]
            if others or not limit_ns or own["limit_ns"] <= 0:
                raise Rejected(BAD_TIME)
        elif own.get("limit_ns") == 0 and first.state is JobState.PENDING:
            own["limit_ns"] = amounts.unlimited_ns(self._site.config, own.get("queue", first.queue))
        if memory := own.pop("memory", ""):
            if any(job.resreq != first.resreq for job in jobs):
                raise Rejected("Its tasks ask for different things; update them one by one")
            changed, found = fields.MEMORY.subn(rf"\g<1>{memory}", first.resreq)
            own["resreq"] = changed if found else f"{first.resreq} rusage[mem={memory}]".lstrip()
        return own

    def _jobs(self, words: list[str], ended_too: bool = False) -> list[tuple[JobName, list[JobInfo]]]:
        """Return each id with its jobs, having complained of those that have none to change."""
        site, found = self._site, []
        recent = replace(recent_jobs(), fold=True)
        recent = replace(recent, ended_since_ns=0) if ended_too else recent
        names = parse_ids(",".join(map(self._ids_in, words)), UNKNOWN_ID + " for job {}", bare=True)
        listed = singly(site.find(names, recent)) if len(names) > 1 else []  # far quicker than one by one
        singles = {JobName(job.id): [job] for job in listed if not job.array_id}
        for name in names:
            jobs = [] if name.step else singles.get(name) or list(site.find([name], recent))
            if not jobs:
                self._fail(name, UNKNOWN_ID)
            elif jobs[0].user != site.user and not site.is_admin:
                self._fail(name, DENIED)
            elif jobs := jobs if ended_too else _in(jobs, *ACTIVE):
                found.append((name, jobs))
            else:
                self._fail(name, _FINISHED)
        return found

    def _ids_in(self, word: str) -> str:
        if not (match := re.fullmatch(r"(?is)(?:job)?name=(.+)", word)):
            return re.sub(r"(?i)^job(id)?=", "", word)
        query = ListJobs(name=match[1], brief=True, fold=True)
        jobs = singly(self._site.find((), query, [self._site.user]))
        return ",".join({str(job.array_id or job.id): None for job in jobs}) or word

    def _fail(self, name: JobName, why: str) -> None:
        print(f"{why} for job {name}", file=sys.stderr)
        self._status = 1

    def _report(self, changed: Changed) -> None:
        for note in changed.notes:
            say("scontrol", f"error: {note}")
            self._status = 1


def _changes(keys: dict[str, str]) -> tuple[dict[str, Any], int]:
    """Return the fields of a `Modify`, and 1 or -1 if its time limit is to be added or taken off."""
    changes, sign = {}, 0
    for key, text in keys.items():
        start = key.rstrip("+-")
        matches = [name for name in JOB_KEYS if name.lower().startswith(start) and len(start) > 2]
        if not matches or (start != key and matches[0] != "TimeLimit"):
            problem = f"Update of this parameter is not supported: {key[:40]}={text[:80]}"
            raise Failure(f"{problem}\nRequest aborted; XCE updates {', '.join(JOB_KEYS)}", bare=True)
        field, read = JOB_KEYS[matches[0]]
        if field == "limit_ns":
            sign = {"+": 1, "-": -1}.get(key[len(start) :] or text[:1] * (text != "-1"), 0)
            text = text.lstrip("+-") if sign else text
        try:
            changes[field] = read(text)
        except (ValueError, XceError):
            raise Failure(f"Invalid {matches[0]} value: {text[:80]}") from None
    if not changes:
        raise Failure("No changes specified", bare=True)
    return changes, sign


def _in(jobs: list[JobInfo], *states: JobState) -> list[JobInfo]:
    return [job for job in jobs if job.state in states]


def _ids(jobs: list[JobInfo]) -> tuple[int, ...]:
    return tuple(each.id for job in jobs for each in job.members)
