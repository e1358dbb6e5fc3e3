"""Saving all that a what-if needs from a Slurm site, with commands that any of its users may run.

Times are saved as epoch seconds. Job names, commands, folders, comments and operators' remarks are not saved.
"""

import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from subprocess import DEVNULL, TimeoutExpired, run

from xce.errors import InputError, XceError
from xce.slurm.columns import FIELDS
from xce.slurm.edits import SETTINGS
from xce.slurm.folder import COSTS, HISTORY, PERIOD
from xce.slurm.submitline import without_the_rest
from xce.workloads.source import column_key

LONGEST_PIECE_S = 7 * 86_400
SHORTEST_PIECE_S = 3600
TIMEOUT_S = 600

_LATER_FIELDS = ("Constraints", "Priority", "Reservation", "Flags", "SubmitLine")  # if this version has them
_ASSOC = (
    "Cluster,Account,ParentName,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,"
    "MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins"
)
_COSTS = COSTS | {
    "sshare.txt": "fair share starts from no usage",
    "users.txt": "users' default accounts are not known",
}
_RESERVATION = "Cluster,Name,TRES,TimeStart,TimeEnd,NodeName,Flags"
_SEPARATOR = "\x1f"
_SACCT = ("sacct", "-a", "-P", "-X", "-D", "-n", "--noconvert", f"--delimiter={_SEPARATOR}")
_ENVIRONMENT = {"SLURM_TIME_FORMAT": "%s", "TZ": "UTC", "SLURM_BITSTR_LEN": "0", "LC_ALL": "C"}
_NAMED = {"user": "user", "reservation": "reservation"}  # each column of names, with their kind
_NAMED |= dict.fromkeys(["account", "parentname", "defacct"], "account")
_PRIVATE = {"jobs": "other users' jobs", "usage": "their usage", "users": "their associations"}

_Tell = Callable[[str], None]


class Failed(XceError):
    """One of Slurm's commands gave no answer."""


class Pseudonyms:
    """Numbers names in the order in which they are met. Nothing that leads back to them is saved."""

    def __init__(self, wanted: bool) -> None:
        self.wanted = wanted
        self._known: dict[str, dict[str, str]] = {}

    def of(self, kind: str, name: str) -> str:
        plain = name.strip()
        if not self.wanted or plain in ("", "root", "ALL", "N/A"):
            return name
        known = self._known.setdefault(kind, {})
        return name.replace(plain, known.setdefault(plain, f"{kind}{len(known) + 1}"))

    def in_row(self, keys: list[str], cells: list[str], named: dict[str, str] = _NAMED) -> list[str]:
        pairs = zip(keys, cells, strict=False)
        return [self.of(named[key], cell) if key in named else cell for key, cell in pairs]

    def in_table(self, text: str, **more: str) -> str:
        header, *lines = text.splitlines() or [""]
        keys = list(map(column_key, header.split("|")))
        rows = ("|".join(self.in_row(keys, line.split("|"), _NAMED | more)) for line in lines)
        return "\n".join([header, *rows, ""])

    def in_records(self, text: str) -> str:
        """Return what scontrol shows of nodes or partitions, without free text."""

        def renamed(match: re.Match[str]) -> str:
            kind = match[2].lower().rstrip("s").replace("owner", "user")
            return match[1] + ",".join(self.of(kind, name) for name in match[3].split(","))

        # A remark may have several lines. Nothing that is of use follows it in its record.
        text = re.sub(r"(?ms)^[ \t]*(?:Reason|Comment|Extra)=.*?(?=^\n?NodeName=|\Z)", "", text)
        if self.wanted:
            text = re.sub(r"\b(?:NodeAddr|NodeHostName|MCS_label|ReservationName)=\S*", "", text)
        return re.sub(r"\b((?:Allow|Deny)?(Accounts|Groups|Owner)=)(\S+)", renamed, text)

    def in_config(self, text: str) -> str:
        """Keep only what bears on scheduling, since paths and addresses name people and places."""
        kept = (line for line in text.splitlines(True) if column_key(line.partition("=")[0]) in SETTINGS)
        return "".join(kept) if self.wanted else text


def collect(folder: Path, since_s: int, until_s: int, pseudonyms: bool, say: _Tell, warn: _Tell) -> None:
    """Fill a new folder. Without a history that is an error; whatever else is lacking is a warning."""
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty; name a new folder")
    if since_s >= until_s:
        raise InputError("--since must be before --until, and in the past")
    offered = _run("sacct", "--helpformat").lower().split()
    fields = [*FIELDS.split(","), *(field for field in _LATER_FIELDS if field.lower() in offered)]
    if "SubmitLine" not in fields:
        warn("this Slurm keeps no submit lines, so dependencies and whole-node requests are not known")
    names = Pseudonyms(pseudonyms)
    pieces = _pieces(fields, since_s, until_s, warn)
    reached_s, text = next(pieces)  # before anything is made, since most failures come at once
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    seen: set[int] = set()
    with open(folder / HISTORY, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write("|".join(fields) + "\n")
        file.writelines(_new_rows(text, fields, names, seen))
        for reached_s, text in pieces:
            file.writelines(_new_rows(text, fields, names, seen))
            say(f"Read the history back to {_date(reached_s)} UTC")
    (folder / PERIOD).write_text(f"since {reached_s}\nuntil {until_s}\n")
    say(f"Saved {len(seen):,} records of jobs, from {_date(reached_s)} to {_date(until_s)} UTC")
    if not seen:
        warn("the history is empty; try an earlier --since")
    _save_site(folder, reached_s, until_s, names, warn)


def _save_site(folder: Path, since_s: int, until_s: int, names: Pseudonyms, warn: _Tell) -> None:
    def save(name: str, clean: Callable[[str], str], *command: str) -> str:
        try:
            text = _run(*command)
        except Failed as error:
            warn(f"no {name} ({error}), so {_COSTS[name]}")
            return ""
        (folder / name).write_text(clean(text), encoding="utf-8", errors="surrogateescape")
        return text

    config = save("config.txt", names.in_config, "scontrol", "show", "config")
    settings = dict(re.findall(r"(?m)^(\w+) *= *(\S+)", config))
    if hidden := [what for word, what in _PRIVATE.items() if word in settings.get("PrivateData", "")]:
        warn(f"PrivateData hides {' and '.join(hidden)} from users; only an operator can collect it all")
    own = [f"Clusters={settings['ClusterName']}"] if "ClusterName" in settings else []
    show, period = ("sacctmgr", "-P", "show"), (*own, f"Start={_date(since_s)}", f"End={_date(until_s)}")
    save("nodes.txt", names.in_records, "scontrol", "--all", "show", "nodes")
    save("partitions.txt", names.in_records, "scontrol", "--all", "show", "partitions")
    save("assoc.txt", names.in_table, *show, "assoc", *own, f"format={_ASSOC}")
    save("users.txt", names.in_table, *show, "user", *own, "format=User,DefaultAccount")
    save("qos.txt", str, *show, "qos")
    save("events.txt", str, *show, "event", *period, "format=Cluster,NodeName,TimeStart,TimeEnd,State")
    reservations = (*show, "reservation", *period, f"format={_RESERVATION}")
    save("reservations.txt", lambda text: names.in_table(text, name="reservation"), *reservations)
    stamp = f"# {int(time.time())}\n"
    save("sshare.txt", lambda text: stamp + names.in_table(text), "sshare", "-a", "-l", "-P")


def _pieces(fields: list[str], since_s: int, until_s: int, warn: _Tell) -> Iterator[tuple[int, str]]:
    """Yield the history in pieces, the latest first, each with its start. They shrink while Slurm fails."""
    end_s, length_s = until_s, min(LONGEST_PIECE_S, until_s - since_s)
    while end_s > since_s:
        start_s = max(since_s, end_s - length_s)
        try:
            yield start_s, _run(*_SACCT, "-o", ",".join(fields), "-S", _date(start_s), "-E", _date(end_s))
            end_s = start_s
        except Failed as error:
            if length_s > SHORTEST_PIECE_S:
                length_s = max(SHORTEST_PIECE_S, length_s // 4)
            elif end_s == until_s:
                raise
            else:
                warn(f"no history before {_date(end_s)} UTC ({error})")
                return


def _new_rows(text: str, fields: list[str], names: Pseudonyms, seen: set[int]) -> Iterator[str]:
    keys = list(map(column_key, fields))
    for line in text.split("\n"):
        cells = line.split(_SEPARATOR, len(keys) - 1)
        if len(cells) < len(keys) or not cells[1].isdecimal():
            continue  # the rest of a submit line
        row = dict(zip(keys, cells, strict=True))
        # A job that went on into the next piece is listed in both.
        if (key := hash((row["jobid"], row["submit"], row["start"]))) not in seen:
            seen.add(key)
            row["state"] = row["state"].partition(" ")[0]  # without the uid of whoever cancelled it
            if "submitline" in row:
                row["submitline"] = without_the_rest(row["submitline"])
            yield "|".join(names.in_row(keys, list(row.values()))) + "\n"


def _run(*command: str) -> str:
    try:
        done = run(
            command, env=os.environ | _ENVIRONMENT, stdin=DEVNULL, capture_output=True, timeout=TIMEOUT_S
        )
    except FileNotFoundError:
        raise Failed(f"{command[0]} was not found; run this on a machine of the Slurm site") from None
    except TimeoutExpired:
        raise Failed(f"{command[0]} gave no answer in {TIMEOUT_S // 60} minutes") from None
    complaint = done.stderr.decode(errors="replace").strip()
    if done.returncode or (not done.stdout and "error" in complaint.lower()):
        cause = " ".join(complaint.split())[-300:] or f"status {done.returncode}"
        raise Failed(f"{command[0]} failed: {cause}")
    return done.stdout.decode(errors="surrogateescape")


def _date(moment_s: int) -> str:
    return time.strftime("%FT%T", time.gmtime(moment_s))
