"""The options by which `squeue`, `sacct`, `scancel` and `sprio` pick jobs. Each has some of them."""

import re
from collections.abc import Callable, Iterable, Sequence

from xce.slurm.commands import amounts, fields
from xce.slurm.commands.program import Failure
from xce.slurm.commands.rows import Row
from xce.slurm.commands.site import JobName
from xce.slurm.commands.states import reason_of
from xce.slurm.commands.syntax import Options, items
from xce.slurm.commands.users import gid_of, group_of

Test = Callable[[Row], bool]

# A job must have one of the values that are listed, in whatever case.
_ANY_OF: dict[str, Callable[[Row], Iterable[str]]] = {
    "partition": lambda row: row.job.queue.split(","),
    "accounts": lambda row: [row.job.project, fields.account(row)],
    "qos": lambda row: [fields.qos(row)],
    "group": lambda row: [group_of(row.job.user), str(gid_of(row.job.user))],
    "nodelist": lambda row: fields.hosts(row.job),
    "licenses": fields.licenses,
    "reason": lambda row: [reason_of(row.job)],
    "reservation": lambda row: [row.job.labels.get("reservation", "")],
    "wckeys": lambda row: [row.job.labels.get("wckey", "")],
}
_WITHIN: dict[str, Callable[[Row], int]] = {
    "nnodes": lambda row: row.job.host_count,
    "ncpus": lambda row: row.job.held_slots,
}


def filters(options: Options) -> list[Test]:
    tests = [_any_of(option, options[option]) for option in _ANY_OF if options.get(option)]
    for option in options.keys() & _WITHIN:
        if not (match := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", options[option])):
            raise Failure(f"--{option} takes a number or a range such as 2-8, not {options[option][:40]!r}")
        tests.append(_between(_WITHIN[option], int(match[1]), int(match[2] or match[1])))
    if least := options.get("timelimit-min"):
        from xce.slurm.values import duration_ns

        most = options.get("timelimit-max", least)
        tests.append(_between(fields.limit_ns, duration_ns(least), duration_ns(most)))
    if wanted := set(items(options.get("constraints", ""))):
        tests.append(lambda row: wanted <= set(re.findall(r"[\w.-]+", row.job.labels.get("constraint", ""))))
    return tests


def _any_of(option: str, text: str) -> Test:
    wanted = set(map(str.lower, (amounts.hosts if option == "nodelist" else items)(text)))
    return lambda row: not wanted.isdisjoint(map(str.lower, _ANY_OF[option](row)))


def _between(read: Callable[[Row], int], least: int, most: int) -> Test:
    return lambda row: least <= read(row) <= most


def by_step(names: Sequence[JobName]) -> Test:
    """Return a test of the rows of these jobs, of which only some steps may have been named."""
    wanted = {(name.id, index, name.step) for name in names for index in name.indices or [-1]}

    def is_named(row: Row) -> bool:
        job = row.job
        ways = ((job.id, -1), (job.array_id, -1), (job.array_id, job.index))
        return any((*way, step) in wanted for way in ways for step in ("", row.step))

    return is_named if any(name.step for name in names) else lambda row: True
