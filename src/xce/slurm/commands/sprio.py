"""`sprio`: the parts of the priority of each job that waits its turn."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from msgspec import json
from msgspec.structs import asdict

from xce.client import JobState
from xce.core.model.config import Config
from xce.slurm.commands import CLUSTER, fields, layout
from xce.slurm.commands.fields import Field
from xce.slurm.commands.filters import filters
from xce.slurm.commands.layout import Formatted, format_options
from xce.slurm.commands.program import Failure
from xce.slurm.commands.rows import Row, rows_of, singly
from xce.slurm.commands.site import Site, parse_ids
from xce.slurm.commands.syntax import CLUSTERS, VERBOSE, Option, Options, Syntax, needless
from xce.slurm.policy import MULTIFACTOR, TRES
from xce.text.terminal import one_line
from xce.wire.requests import ListJobs

SYNTAX = Syntax(
    "sprio",
    "[OPTIONS]",
    Option("-j --jobs[=IDS]", "Only these jobs."),
    Option("-u --user --users=USERS", "Only the jobs of these users."),
    Option("-p --partition=NAMES", "Only those in these queues."),
    Option("-l --long", "Every factor."),
    Option("-n --norm", "Each factor from 0 to 1."),
    Option("-w --weights", "Only the weights."),
    *format_options("%.15i %.10Y", "-y"),
    CLUSTERS,
    *needless("--local", "--federation", "--sibling"),
    VERBOSE,
    variables="format",
)
# By its letter: a factor's name in Slurm, and in XCE. A small letter gives it as a part of its weight.
_FACTORS = {
    "A": ("Age", "age"),
    "B": ("Assoc", ""),
    "F": ("FairShare", "fairshare"),
    "J": ("JobSize", "size"),
    "P": ("Partition", "queue"),
    "Q": ("QOS", "qos"),
}


def weights_of(config: Config) -> dict[str, int]:
    """Return the weights by Slurm's names, or none unless the cluster orders jobs by them."""
    if MULTIFACTOR not in config.picker_names():
        return {}
    from xce.pickers.weights import Weights

    own = asdict(Weights()) | json.decode(config.pickers.get(MULTIFACTOR, "{}"))
    return {name: own.get(key, 0) for name, key in _FACTORS.values()}


def main(argv: list[str]) -> None:
    line = SYNTAX.parse(argv)
    options = SYNTAX.from_environment() | line.options
    with Site() as site:
        if not (weights := weights_of(site.config)):
            raise Failure(f"this cluster does not use {MULTIFACTOR}; `xce why ID` tells what a job waits for")
        table = Formatted("sprio", options, _usual(weights, options), layout.by_key(_fields(weights)))
        if "weights" in options:
            given = {"i": "Weights", "S": 1} | {key: weights[name] for key, (name, _) in _FACTORS.items()}
            table.print([tuple(str(given.get(field.spelling[-1], "")) for field in table.shown)], [0])
            return
        rows = _rows(site, options, ",".join([options.get("jobs", ""), *line.words]))
        if not rows and options.keys() & {"jobs", "user"}:
            print("Unable to find jobs matching user/id(s) specified")
            return
        keys, places = options.get("sort", "i"), range(len(rows))
        order = layout.sorted_by(places, keys, lambda key: list(map(table.sort_field(key).read, rows)))
        table.print((tuple(_cell(field, row) for field in table.shown) for row in rows), order)


def _fields(weights: Mapping[str, int]) -> Iterator[Field]:
    def points(key: str, row: Row) -> int:
        return row.site.factors[row.job.id].get(key, 0)

    def part(key: str, weight: int, row: Row) -> float:
        return points(key, row) / (weight or 1)

    def tres(row: Row) -> str:
        factors = row.site.factors[row.job.id]
        return ",".join(f"{name}={factors[key]}" for name, key in TRES.items() if key in factors)

    reads: dict[str, Callable[[Row], Any]] = {
        "JOBID i": fields.raw_id,
        "PARTITION r": lambda row: row.job.queue,
        "USER u": lambda row: row.job.user,
        "ACCOUNT o": fields.account,
        "QOSNAME n": fields.qos,
        "CLUSTER c": lambda row: CLUSTER,
        "PRIORITY Y": fields.priority,
        "PRIORITY y": lambda row: fields.priority(row) / fields.MOST_PRIORITY,
        "SITE S": lambda row: 0,
        "NICE N": lambda row: -row.job.priority,
        "TRES T": tres,
    }
    for letter, (name, key) in _FACTORS.items():
        reads[f"{name.upper()} {letter}"] = partial(points, key)
        reads[f"{name.upper()} {letter.lower()}"] = partial(part, key, weights[name])
    return (Field(f" {spelling}", "", "plain", read) for spelling, read in reads.items())


def _usual(weights: Mapping[str, int], options: Options) -> str:
    long, norm = "long" in options, "norm" in options
    letters = [key for key, (name, _) in _FACTORS.items() if weights[name] or long]
    factors = [f"%10{key.lower()}" if norm else f"%.10{key}" for key in ("Y", *["S"] * (not norm), *letters)]
    return " ".join(["%.15i %9r", *["%.8u"] * long, *factors, *["%.11N %.20T"] * (long and not norm)])


def _rows(site: Site, options: Options, ids: str) -> list[Row]:
    names, tests = parse_ids(ids, "Invalid job id: {}"), filters(options)
    query = ListJobs(states=(JobState.PENDING,), brief=True, fold=True)
    jobs = singly(site.find(names, query, site.users(options)))
    rows = [row for row, *_ in rows_of(site, jobs, True, names) if all(test(row) for test in tests)]
    site.learn_priorities(row.job for row in rows)
    return [row for row in rows if site.factors.get(row.job.id)]


def _cell(field: Field, row: Row) -> str:
    value, digits = field.read(row), 8 if field.spelling.endswith("y") else 7
    return f"{value:.{digits}f}" if isinstance(value, float) else one_line(str(value))
