"""A new job, from the options of sbatch, salloc or srun to the keywords of `Client.submit`."""

import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from shlex import quote
from typing import Any, Final

from msgspec.structs import replace

from xce.client import Client, XceError
from xce.client.programs import find_program
from xce.slurm.commands import CLUSTER, NORMAL, amounts, environment
from xce.slurm.commands.job_options import MEMORY
from xce.slurm.commands.program import BAD_TIME, DENIED, Failure, Rejected, say
from xce.slurm.commands.resources import UNAVAILABLE, Resources
from xce.slurm.commands.syntax import Options, Syntax
from xce.text.hosts import host_list
from xce.text.units import MINUTE_NS, SECOND_NS
from xce.wire.blocking import NoCluster
from xce.wire.requests import Condition, Submit, Submitted
from xce.wire.route import Disconnected

_BAD_DEPENDENCY: Final = "Job dependency problem"
_FAILED: Final = {
    "sbatch": "Batch job submission failed",
    "salloc": "Job submit/allocate failed",
    "srun": "Unable to allocate resources",
}
_REFUSALS: Final = {  # what programs look for in Slurm's, by what XCE's are about
    "queue": "Invalid partition name specified",
    "queue_access": "User's group not permitted to use this partition",
    "project": "Invalid account or account/partition combination specified",
    "qos": "Invalid qos specification",
    "priority": DENIED,
    "time": BAD_TIME,
    "limit": "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)",
    "hosts": UNAVAILABLE,
    "array": "Invalid job array specification",
    "job": _BAD_DEPENDENCY,
}
_KINDS: Final = {  # the keyword of `Client.submit`, and a condition's event
    "after": ("", "start"),
    "afterok": ("after", "success"),
    "afternotok": ("after_fail", "failure"),
    "afterany": ("after_any", "end"),
    "afterburstbuffer": ("after_any", "end"),
    "aftercorr": ("after_each", ""),
}
_PARENT: Final = r"[0-9]{1,18}(_[0-9]{1,18})?(\+[0-9]{1,7})?"
_DISTRIBUTION: Final = r"(\*|block|cyclic|plane=[1-9][0-9]{0,8})(:(\*|block|f?cyclic)){0,2}(,(no)?pack)?"
_MAILED: Final = {"END": "*", "FAIL": "failed|timeout|lost", "TIME_LIMIT": "timeout", "ALL": "*", "NONE": ""}
_NOT_MAILED: Final = r"BEGIN|REQUEUE|STAGE_OUT|INVALID_DEPEND|ARRAY_TASKS|TIME_LIMIT_[589]0"
_LABELS: Final = (
    *("cpus-per-task", "ntasks-per-node", "nodes", "gres", "gpus", "gpus-per-task", "gpus-per-node"),
    *("constraint", "nodelist", "exclude", "licenses", "comment", "wckey", "reservation", "dependency"),
    *("mail-user", "mail-type", "input", "no-requeue", "exclusive", "signal"),
)
_LONGEST_LABEL: Final = 1024


class NewJob:
    def __init__(self, syntax: Syntax, options: Options, client: Client, name: str, script: str = "") -> None:
        """`name` is the job's unless the options give one. `script` is the path of a batch job's."""
        self._syntax, self._options, self._client = syntax, options, client
        check_shared(syntax, options)
        self.name = options.get("job-name") or name
        self.asked = asked = Resources(syntax, options, client)
        self._gates: list[tuple[Condition, ...]] = []
        self.launch: dict[str, Any] = {}  # fields of its `Launch`
        signal, self._scope = amounts.warning(options["signal"]) if "signal" in options else ("", "")
        nice = amounts.count({"nice": options.get("nice", "0") or "100"}, "nice", -(1 << 31))
        qos, queues = options.get("qos", ""), options.get("partition", "")
        if qos == NORMAL and all(each.name != qos for each in asked.config.qos):
            qos = ""
        limit_ns = 0
        if "time" in options:
            limit_ns = amounts.limit_ns(options["time"]) or amounts.unlimited_ns(asked.config, queues)
        self.keywords: dict[str, Any] = {
            "slots": asked.slots,
            "resreq": asked.resreq(),
            "exclusive": asked.exclusive,
            "queue": queues,
            "project": options.get("account", ""),
            "qos": qos,
            "name": self.name,
            "time": limit_ns // SECOND_NS,
            "priority": amounts.count(options, "priority", 0) - nice,
            "begin": amounts.moment(options["begin"]) if "begin" in options else self._reserved_from(),
            "hold": "hold" in options,
            "signal": signal,
            "notify": self._mail(),
            "cwd": options.get("chdir"),
            **self._dependencies(),
        }
        labels: dict[str, str] = {name: options[name] for name in _LABELS if name in options}
        labels |= {name: str(amounts.size_mib(options, name)) for name in MEMORY if name in options}
        labels |= {"ntasks": str(asked.counts.tasks)} if asked.counts.tasks else {}
        line = " ".join([os.path.basename(sys.argv[0]), *sys.argv[1:]])
        labels |= {"line": line, "host": os.uname().nodename, "script": script}
        self._labels = {
            name: os.fsencode(text[:_LONGEST_LABEL]).decode(errors="replace") for name, text in labels.items()
        }

    def environment(self, from_login: bool = False) -> dict[str, str]:
        env = environment.exported(self._options, from_login)
        return environment.for_new_job(env, self._options, self.asked, self.name)

    def amend(self, submit: Submit) -> Submit:
        """Add what `Client.submit` has no keyword for."""
        if "propagate" in self._options:
            self.launch["limits"] = environment.propagated(self._options["propagate"])
        is_singleton = "singleton" in self._options.get("dependency", "")
        return replace(
            submit,
            launch=replace(submit.launch, **self.launch),
            request=replace(submit.request, warning_scope=self._scope),
            throttle=1 if is_singleton else submit.throttle,
            labels=self._labels,
            once="no-requeue" in self._options,
            only_if_possible=True,
            gates=tuple(self._gates),
            trial="test-only" in self._options,
        )

    def submit(self, command: Sequence[str], **more: Any) -> Submitted:
        if "verbose" in self._options:
            asked = (f"{name}={value!r}" for name, value in self.keywords.items() if value and name != "env")
            say(self._syntax.program, f"asking XCE for {', '.join(asked)}")
        keywords = self.keywords | more
        job = self._client.submit(command, ignore_scheduler_lines=True, amend=self.amend, **keywords)
        if "test-only" in self._options:
            start = time.strftime("%FT%T", time.localtime(job.start_ns // SECOND_NS))
            when = f"to start at {start if job.start_ns else 'Unknown'} using {self.asked.slots} processors"
            where = f"on nodes {host_list(job.hosts) or '(null)'} in partition {job.queue}"
            say(self._syntax.program, f"Job {job.id} {when} {where}")
            raise SystemExit(0)
        return job

    def _reserved_from(self) -> datetime | None:
        reservation = self.asked.reservation
        if reservation is None or reservation.start_ns <= time.time_ns():
            return None
        return datetime.fromtimestamp(reservation.start_ns / SECOND_NS)

    def _dependencies(self) -> dict[str, tuple[int | str, ...]]:
        """Return those that the core knows as keywords, and keep the rest as gates."""
        text, found = self._options.get("dependency", "").lower(), dict[str, tuple[int | str, ...]]()
        is_choice = "?" in text
        for entry in filter(None, text.split("?" if is_choice else ",") if text != "0" else ()):
            kind, *ids = (f"afterany:{entry}" if entry[0].isdigit() else entry).replace("_*", "").split(":")
            if is_choice and kind in ("singleton", "aftercorr"):
                raise Failure(f"--dependency with {kind} among alternatives is not supported by XCE")
            if entry == "singleton":
                others = self._client.jobs(user=self._client.user, name=self.name)
                kind, ids = "afterany", list({str(job.array_id or job.id) for job in others})
            elif kind not in _KINDS or not ids or not all(re.fullmatch(_PARENT, each) for each in ids):
                raise Rejected(_BAD_DEPENDENCY)
            keyword, event = _KINDS[kind]
            parents = [each.partition("+")[::2] for each in ids]
            if keyword and not is_choice:
                found[keyword] = (*found.get(keyword, ()), *(parent for parent, _ in parents))
                continue
            for parent, minutes in parents:
                condition = Condition(event, self._client.resolve(parent)[0], int(minutes or 0) * MINUTE_NS)
                self._gates.append((*(self._gates.pop() if is_choice and self._gates else ()), condition))
        return found

    def _mail(self) -> str:
        """Return a line of shell for when the job has ended."""
        types = set(filter(None, self._options.get("mail-type", "").upper().split(",")))
        if not all(each in _MAILED or re.fullmatch(_NOT_MAILED, each) for each in types):
            raise amounts.invalid("mail-type")
        if not types - {"NONE"}:
            if "mail-user" in self._options and not types:
                self._syntax.ignore("--mail-user", "there is no --mail-type")
            return ""
        if not (program := find_program("mail")):
            what = "--mail-type" + " with --mail-user" * ("mail-user" in self._options)
            self._syntax.ignore(what, "there is no `mail` program to send it")
            return ""
        if others := sorted(types - _MAILED.keys()):
            self._syntax.ignore(f"--mail-type={','.join(others)}", "XCE tells only of a job's end")
        if not (states := "|".join(sorted(filter(None, (_MAILED.get(each) for each in types))))):
            return ""
        address = quote(self._options.get("mail-user", "").lstrip("-") or self._client.user)
        subject = '"Job $XCE_JOB_ID ($XCE_JOB_NAME): $XCE_JOB_STATE"'
        send = f"echo {subject} | {quote(program)} -s {subject} {address}"
        return f"case $XCE_JOB_STATE in {states}) {send};; esac"


def check_shared(syntax: Syntax, options: Options) -> None:
    """Check the options of which XCE honours only some values, and that a step may have too."""
    if not set(options.get("clusters", CLUSTER).split(",")) <= {CLUSTER, "all"}:
        raise Failure(f"--clusters is not supported by XCE except for {CLUSTER}; XCE_DIR chooses a cluster")
    distribution = options.get("distribution", "block").lower()
    if distribution.startswith("arbitrary"):
        raise Failure("--distribution=arbitrary is not supported by XCE; use block, cyclic or plane=N")
    if not re.fullmatch(_DISTRIBUTION, distribution):
        raise amounts.invalid("distribution")
    if distribution.endswith(",pack"):
        syntax.ignore("--distribution with Pack", "tasks are spread over a step's hosts")
    binding = options.get("gpu-bind", "none").removeprefix("verbose,")
    if binding == "closest":
        syntax.ignore("--gpu-bind=closest", "XCE does not know which GPUs are near which CPUs")
    elif not re.fullmatch("none|(per_task|single):[1-9][0-9]{0,8}", binding):
        raise Failure(f"--gpu-bind={binding[:40]} is not supported by XCE; use none, per_task:N or single:N")
    if options.get("open-mode", "a")[:1].lower() not in ("a", "t"):
        raise amounts.invalid("open-mode")
    amounts.count({"immediate": options.get("immediate") or "1"}, "immediate", 0)


@contextmanager
def in_slurms_words(program: str) -> Iterator[None]:
    """Have a refusal say XCE's cause, and then the words by which programs know it."""
    try:
        yield
    except Failure:
        raise
    except XceError as error:
        cause = str(error)
        if isinstance(error, Rejected):
            words = error.words
        elif isinstance(error, NoCluster | Disconnected):
            words = "Unable to contact slurm controller (connect failure)"
        else:
            words = _REFUSALS.get(error.about, "")
        lines = [cause, f"{_FAILED[program]}: {words}"] if words else [f"{_FAILED[program]}: {cause}"]
        raise Failure("\n".join(filter(None, lines))) from None
