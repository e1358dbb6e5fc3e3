"""The columns of `sacct` that XCE uses, and what a cell of each looks like."""

from collections.abc import Collection

from xce.errors import InputError

FIELDS = (
    "JobID,JobIDRaw,User,Account,Partition,QOS,State,Submit,Eligible,Start,End,Elapsed,Timelimit,"
    "ReqCPUS,AllocCPUS,ReqNodes,NNodes,ReqMem,ReqTRES,AllocTRES,NodeList"
)
COMMAND = f"sacct -a -P -X -D -S now-30days -o {FIELDS}"
ADVICE = f"make a good file with:\n  {COMMAND} > sacct.txt"
# What Open XDMoD has sites dump every night, with no header, and how such a row looks.
XDMOD_FIELDS = (
    "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,Start,End,Elapsed,"
    "ExitCode,State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,NodeList,JobName"
)
XDMOD_ROW = (
    r"\d[^|\n]*\|\d+(?:\|[^|\n]*){5}\|\d+\|[^|\n]*\|\d+(?:\|(?:[\dT:-]{10,}|Unknown|None)){4}"
    r"\|[\d:-]+\|\d+:\d+\|[A-Z][^|\n]*(?:\|[\d.]+K?){3}\|[^|\n]*(?:\|(?:[^|\n]*=[^|\n]*)?){2}(?:\|[^|\n]*){3}"
)

_DURATION = r"[\d\-:.]*|UNLIMITED|Partition_Limit|INVALID"
_COUNT = r"[\d.]*[KM]?"
_TRES = r"(?:(?P<key>[\w/:.-]+)=[^,|=]*(?:,(?!$)|$)(?!(?:.*,)?(?P=key)=))*"  # no key twice

# The patterns tell where a row's cells belong when text in it holds the separator.
USED = {
    "jobid": r"\d+(?:_\d+|_\[[\d,:%\-]*(?:\]|\.\.\.[%\d]*\]?)|\+\d+)?(?:\.[\w+.]+)?",
    "jobidraw": r"\d+(?:\.[\w+.]+)?",
    **dict.fromkeys(["user", "account", "qos", "cluster"], r"[^\s|,]*"),
    **dict.fromkeys(["partition", "allocgres", "reqgres"], r"[^\s|]*"),
    **dict.fromkeys(["submit", "eligible", "start", "end"], r"\d[\d\-T:./ +Z]*|Unknown|None|"),
    **dict.fromkeys(["elapsed", "suspended", "timelimit", "timelimitraw"], _DURATION),
    **dict.fromkeys(["alloccpus", "ncpus", "reqcpus", "nnodes", "allocnodes", "reqnodes"], _COUNT),
    **dict.fromkeys(["uid", "elapsedraw"], _COUNT),
    **dict.fromkeys(["alloctres", "reqtres"], _TRES),
    "state": r"[A-Z_]+(?: by -?\d+)?",
    "reqmem": r"[\d.]*[KMGTP]?[cn?]?",
    "nodelist": r"None assigned|[\w\[\],.\-]*",
}
_UNUSED = {"exitcode": r"\d+:\d+|", "flags": r"[\w,]*", "totalcpu": _DURATION}
PATTERNS = USED | _UNUSED | dict.fromkeys(["priority", "gid"], _COUNT)

# Slurm escapes nothing, so these may hold a separator or a line break.
FREE_TEXT = frozenset(
    ["jobname", "comment", "admincomment", "systemcomment", "submitline", "workdir", "constraints", "extra"]
) | {"container", "stdin", "stdout", "stderr", "wckey"}
# These are used too, but one that could be read in two ways is left out, and the row is kept.
HINTS = frozenset(["constraints", "reservation", "submitline"])
LISTS = frozenset(["jobid", "partition", "alloctres", "reqtres", "allocgres", "reqgres", "nodelist", "flags"])

_NEEDED = {
    "JobID": ("jobid", "jobidraw"),
    "Submit": ("submit", "eligible"),
    "Start": ("start",),
    "Elapsed": ("elapsed", "elapsedraw", "end"),
    "AllocCPUS": ("alloccpus", "ncpus", "reqcpus", "alloctres", "reqtres"),
}


def check_columns(keys: Collection[str]) -> None:
    missing = [name for name, choices in _NEEDED.items() if not any(key in keys for key in choices)]
    if missing == ["Start"] and ("elapsed" in keys or "elapsedraw" in keys):
        return
    if missing:
        needed = f"the column{'s' * (len(missing) > 1)} {', '.join(missing)}"
        raise InputError(f"a Slurm history needs {needed}; {ADVICE}")
