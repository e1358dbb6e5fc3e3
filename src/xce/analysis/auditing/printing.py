"""An audit for a terminal: the answer first, then the figures, the evidence and what was assumed."""

import shlex
from collections.abc import Sequence
from textwrap import wrap

import click
from msgspec.structs import replace

from xce.analysis.auditing.check import ALL, AS_GIVEN, EARLIER, Check
from xce.analysis.auditing.findings import Finding
from xce.analysis.auditing.inquiry import MAX_FINDINGS
from xce.analysis.auditing.overview import Audit
from xce.analysis.auditing.probe import UNEXPLAINED, Kind, Why
from xce.analysis.auditing.story import LOST, JobAudit, Spell, by_cause
from xce.analysis.printing import print_lines, print_notes, print_paragraph
from xce.analysis.variants import AS_IT_RAN
from xce.analysis.wording import duration, machine, moment, percent
from xce.recording.describe import describe_job
from xce.replay.story.telling import culprits, section
from xce.text.terminal import format_table, print_table, print_wrapped, printable
from xce.text.units import SECOND_NS, counted
from xce.text.why import limit_in_words
from xce.workloads.workload import POOL

_CAUSES = {  # in a table, and of one job
    Kind.BUSY: ("busy hosts", "the hosts that could run it were too busy"),
    Kind.ORDER: ("order: jobs ahead came first", "it had room, but would have delayed jobs ahead of it"),
    Kind.OUTAGE: ("outages of hosts", "it would have started on hosts that were down or drained"),
    Kind.DEPENDENCY: ("dependencies, holds and begin times", "it was held, or waited for a job or a time"),
    Kind.REQUEUE: ("runs lost to preemption or failure", "a run was cut short, and it was queued again"),
    Kind.DISPATCH: ("the scheduler's next pass", "it was free to start, and did so at the next pass"),
    Kind.UNEXPLAINED: ("unexplained", "it had room, and nothing that is known stood in its way"),
}
_OTHER_LIMITS = {
    "max_slots": "slots in queue {}",
    "max_slots_per_user": "slots per user in queue {}",
    "run_windows": "the hours of queue {}",
    "throttle": "an array's running tasks",
}
_MODELS = {AS_GIVEN: "as given", EARLIER: "with {} found before then", ALL: "with {} (seen here: no test)"}
_MOST_FINDINGS = 12  # that are spelled out
_MOST_RESERVATIONS = 3  # that have a row each
_MOST_OPTIONS = 20
_HOSTS_WIDTH = 46
_STRETCHES = 12  # about how many a wait is told in
_LEAST_SHARE = 0.0005
_LITTLE = 0.05  # of the waiting; so much is unexplained where the files tell all


def print_audit(audit: Audit, command: Sequence[Sequence[str]]) -> None:
    """`command` simulates the site with the findings, and has the words of each line."""
    print_wrapped(
        f"{counted(audit.jobs, 'job')} on {machine(audit.variant.cluster.hosts)} waited "
        f"{duration(audit.waited_s / audit.jobs)} on average"
    )
    if audit.shares:
        print_paragraph(_answer(audit))
        click.echo()
        _print_shares(audit)
    if audit.findings:
        print_lines(["Proposed causes:"])
        _print_findings(audit.findings)
    if audit.check and audit.shares:
        _print_check(audit.check)
    if audit.findings:
        _print_command(command)
    print_notes(audit.notes)


def print_story(story: JobAudit) -> None:
    plain = replace(story.spec, begin_ns=0, after=(), after_any=(), after_fail=(), array_id=0)
    print_wrapped(f"Job {story.job_id}: {describe_job(plain)}")
    waited = f"waited {duration(story.waited_s)}" if story.spells else "did not wait"
    ending = "was not started again" if story.runs else "never started"
    for run in story.runs[-1:]:
        ending = ending if run.outcome in LOST.values() else f"ran {duration(run.end - run.start)}"
    print_wrapped(f"It {waited}, and {ending}.")
    causes = [
        f"  {duration(waited_s):>7} {waited_s / story.waited_s:4.0%}  "
        + "\n                ".join(wrap("probably " * proposed + _of_job(why, story), 62))
        for why, proposed, waited_s in by_cause(story.spells)
    ]
    lacked = max(story.lacked_ns, key=story.lacked_ns.__getitem__, default="slots")
    lines = [
        *section("Why it waited", causes),
        *section("What happened", _timeline(story)),
        *section("Who held what it needed", culprits(story.blockers, story.held_ns, lacked)),
        *section("Who it had to leave room for", culprits(story.blockers, story.yielded_ns, "slots")),
    ]
    click.echo(printable("\n".join(lines)))
    if story.findings:
        print_lines(["What “probably” rests on, which the site's files do not say:"])
        _print_findings(story.findings)


def _answer(audit: Audit) -> str:
    shares = {why: part for why, (part, _) in _columns(audit)[-1].items()}
    left = shares.pop(UNEXPLAINED)
    largest = [(f"{part:.0%}", _named(why)) for why, part in list(shares.items())[:3] if part >= _LITTLE]
    sentences = ["Answer:"]
    if largest:
        parts = [" is due to ".join(largest[0]), *map(" to ".join, largest[1:])]
        sentences.append(f"of all waiting, {', '.join(parts)}.")
    if audit.findings:
        sentences.append(
            f"The history points to {counted(len(audit.findings), 'cause')} that the site's files do not "
            f"tell of. As the site is given, {audit.unexplained:.0%} is unexplained, and with what is "
            f"proposed below, {left:.0%}."
        )
    elif left < _LITTLE:
        sentences.append(f"{percent(left)} is unexplained, and nothing points to a missing limit or outage.")
    if audit.hosts_guessed:
        sentences.append("Where jobs ran is guessed, which leaves more unexplained: add sacct's NodeList.")
    elif left >= _LITTLE and len(audit.findings) < MAX_FINDINGS:
        sentences.append(
            f"No limit, outage or delay fits the {left:.0%} that is unexplained: the site may order or place "
            "jobs by rules that are not given, or not modelled."
        )
    if len(audit.findings) == MAX_FINDINGS:
        sentences.append("No more causes are looked for: take a shorter period with --from or --to.")
    if audit.inferred:
        sentences.append("The hosts are only inferred, so full hosts may look like a limit: give --cluster.")
    return " ".join(sentences)


def _columns(audit: Audit) -> list[dict[Why, tuple[float, str]]]:
    """Return each cause's share and top user, as given and with any findings."""
    lists = [audit.shares, audit.shares_with_findings][: 1 + bool(audit.findings)]
    many = sum(share.cause is Kind.RESERVATION for share in lists[-1]) > _MOST_RESERVATIONS
    columns = []
    for shares in lists:
        rows: dict[Why, tuple[float, str]] = {}
        for share in shares:
            if many and share.cause is Kind.RESERVATION:
                rows[Why(share.cause)] = (rows.get(Why(share.cause), (0.0,))[0] + share.share, "")
            else:
                top = next((f"{user} {part:.0%}" for user, part in share.users.items()), "")
                rows[Why(share.cause, share.subject)] = (share.share, top)
        columns.append(dict(sorted(rows.items(), key=lambda row: -row[1][0])))
    return columns


def _print_shares(audit: Audit) -> None:
    columns, rows = _columns(audit), []
    for why in sorted(columns[-1] | columns[0], key=UNEXPLAINED.__eq__):
        parts = [column[why][0] if why in column else None for column in columns]
        if max(filter(None, parts), default=0) >= _LEAST_SHARE or why == UNEXPLAINED:
            cells = ["" if part is None else percent(part) for part in parts]
            rows.append((_short(why), *cells, (columns[0] | columns[-1])[why][1]))
    headers = ("AS GIVEN", "PROPOSED") if audit.findings else ("SHARE",)
    print_table(("CAUSE OF WAITING", *headers, "TOP USER"), rows, right=headers, cut=("CAUSE OF WAITING",))


def _print_findings(findings: Sequence[Finding]) -> None:
    for number, finding in enumerate(findings[:_MOST_FINDINGS], 1):
        print_wrapped(f"{number:2}. {finding.claim}. {finding.evidence}", indent=4, width=78)
    if findings[_MOST_FINDINGS:]:
        click.echo(f"    and {len(findings) - _MOST_FINDINGS} more, which --json lists")


def _print_check(check: Check) -> None:
    since = moment(check.since * SECOND_NS)
    print_lines([f"Simulating the last {counted(check.jobs, 'job')}, submitted from {since} on:"])
    rows = [(AS_IT_RAN, duration(check.real_mean_wait_s), "")]
    for fit in check.fits:
        model = _MODELS[fit.model].format(counted(fit.causes, "cause"))
        rows.append((model, duration(fit.mean_wait_s), duration(fit.error_by_job_s)))
    print_table(("MODEL", "MEAN WAIT", "ERROR BY JOB"), rows, right=("MEAN WAIT", "ERROR BY JOB"))
    given, *others = check.fits
    if others and min(fit.error_by_job_s for fit in others) >= given.error_by_job_s:
        print_wrapped("The proposed causes bring this part no nearer to what happened, so check them first.")


def _print_command(command: Sequence[Sequence[str]]) -> None:
    if len(command) > _MOST_OPTIONS:
        print_lines(["To simulate with them, save them with --write-cluster FILE.toml."])
    else:
        print_lines(["To simulate with them:"])
        click.echo(printable("  " + " \\\n    ".join(map(shlex.join, command))))


def _timeline(story: JobAudit) -> list[str]:
    rows = [(story.spec.submit_ns / SECOND_NS, "submitted")]
    for run in story.runs:
        hosts = run.hosts[:_HOSTS_WIDTH] + "…" * (len(run.hosts) > _HOSTS_WIDTH)
        where = f"on {hosts}" if hosts not in ("", POOL) else ""
        rows += [(run.start, f"started {where}"), (run.end, run.outcome)]
    waiting = [one for one in story.spells if not any(run.start <= one.start < run.end for run in story.runs)]
    for spells in _stretches(waiting, story.waited_s / _STRETCHES):
        (why, _, most_s), length_s = by_cause(spells)[0], spells[-1].end - spells[0].start
        mostly = "" if most_s >= 0.95 * length_s else "mostly " if 2 * most_s > length_s else "partly "
        rows.append((spells[0].start, f"pending {duration(length_s)}: {mostly}{_short(why)}"))
    rows.sort(key=lambda row: row[0])
    lines = format_table(("WHEN", "WHAT"), [(moment(int(at_s) * SECOND_NS), text) for at_s, text in rows])
    return [f"  {line}" for line in lines]


def _stretches(spells: list[Spell], least_s: float) -> list[list[Spell]]:
    """Gather spells that follow one another into stretches of some length, each with its own main cause."""
    stretches: list[list[Spell]] = []
    for spell in spells:
        last = stretches[-1] if stretches and stretches[-1][-1].end == spell.start else None
        if last and last[-1].end - last[0].start < least_s and spell.end - spell.start < least_s:
            last.append(spell)
        else:
            stretches.append([spell])
    joined = stretches[:1]
    for stretch in stretches[1:]:
        brief = stretch[-1].end - stretch[0].start < least_s / 4
        alike = by_cause(stretch)[0][0] == by_cause(joined[-1])[0][0]
        if joined[-1][-1].end == stretch[0].start and (brief or alike):
            joined[-1] += stretch
        else:
            joined.append(stretch)
    return joined


def _short(why: Why) -> str:
    if why.kind is Kind.LIMIT:
        return f"limit on {_limited(why.subject)}"
    if why.kind is Kind.RESERVATION:
        return f"reservation {why.subject}" if why.subject else "reservations"
    return f"no free {why.subject}" if why.subject else _CAUSES[why.kind][0]


def _named(why: Why) -> str:
    """Return a cause as a sentence names it."""
    if why.kind in (Kind.LIMIT, Kind.RESERVATION):
        return f"the {_short(why)}"
    return "jobs ahead in the order" if why.kind is Kind.ORDER else _short(why)


def _of_job(why: Why, story: JobAudit) -> str:
    if why.kind is Kind.LIMIT:
        most = story.limits.get(why.subject)
        shown = f" ({most:,.12g}{' MiB' * why.subject.endswith('.mem')})" if most else ""
        return f"it was held by the limit on {_limited(why.subject)}{shown}"
    if why.kind is Kind.RESERVATION:
        return f"it would have run into the reservation {why.subject}"
    return f"not enough of {why.subject} was free" if why.subject else _CAUSES[why.kind][1]


def _limited(key: str) -> str:
    owner, _, name = key.removeprefix("queues.").rpartition(".")
    return _OTHER_LIMITS[name].format(owner) if name in _OTHER_LIMITS else limit_in_words(key)
