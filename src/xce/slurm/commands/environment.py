"""The environment of a job or a step: what is exported, and the variables of its request."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Final

from xce.client.programs import find_program
from xce.client.values import soft_limit
from xce.slurm import variables
from xce.slurm.commands import CLUSTER, NORMAL
from xce.slurm.commands.program import Failure
from xce.slurm.commands.resources import Resources
from xce.slurm.commands.syntax import Options
from xce.slurm.commands.users import account_of

_WAYS_IN: Final = ("XCE_DIR", "XCE_CREDENTIALS", "XDG_STATE_HOME")  # or srun would not find the cluster
_LOGIN_S: Final = 10
_LIMITS: Final = ("as", "core", "cpu", "data", "fsize", "memlock", "nofile", "nproc", "rss", "stack")
_ECHOED: Final = (
    *("cpus-per-task", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-gpu"),
    *("gpus", "gpus-per-node", "gpus-per-task", "gpu-bind"),
)


def exported(options: Options, from_login: bool) -> dict[str, str]:
    """Return what `--export` passes on. With `from_login`, all but ALL adds to a login shell's variables."""
    text = options.get("export", "NIL" if "export-file" in options else "ALL")
    entries = re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", text)
    words = {entry.upper() for entry in entries}
    env = _read_file(options["export-file"]) if "export-file" in options else {}
    if "get-user-env" in options or (from_login and words.isdisjoint(("ALL", "NIL"))):
        env = _login_environment() | env
    env |= {name: value for name, value in os.environ.items() if name.startswith("SLURM") or name in _WAYS_IN}
    for entry in entries:
        name, equals, value = (entry[1:-1] if entry[0] == entry[-1] in "'\"" else entry).partition("=")
        if entry.upper() == "ALL":
            env |= os.environ
        elif equals and name:
            env[name] = value
        elif name in os.environ:
            env[name] = os.environ[name]
    return env


def for_new_job(env: Mapping[str, str], options: Options, asked: Resources, name: str) -> dict[str, str]:
    """Return `env` with the variables that tell of this request, in place of any that tell of another."""
    tasks, memory = asked.counts.tasks or None, asked.memory
    return (
        {key: value for key, value in env.items() if not variables.is_of_a_job(key)}
        | echoed(options)
        | variables.named(
            CLUSTER_NAME=CLUSTER,
            JOB_NAME=name,
            JOB_QOS=NORMAL,  # unless it turns out to have one
            SUBMIT_DIR=os.getcwd(),
            SUBMIT_HOST=os.uname().nodename,
            NTASKS=tasks,
            NPROCS=tasks,
            MEM_PER_NODE=memory["mem"] or None,
            MEM_PER_CPU=memory["mem-per-cpu"] or None,
            MEM_PER_GPU=memory["mem-per-gpu"] or None,
            DISTRIBUTION=options.get("distribution"),
            OVERCOMMIT=1 if "overcommit" in options else None,
            JOB_DEPENDENCY=options.get("dependency"),
            JOB_RESERVATION=options.get("reservation"),
        )
    )


def echoed(options: Options) -> dict[str, str]:
    return variables.named(**{name.upper().replace("-", "_"): options.get(name) for name in _ECHOED})


def owner(user: str) -> dict[str, str]:
    return variables.named(JOB_USER=user, JOB_UID=os.getuid(), JOB_GID=os.getgid())


def propagated(text: str) -> dict[str, int]:
    """Return the soft limits that `--propagate` names."""
    names = {"": _LIMITS, "all": _LIMITS, "none": ()}.get(text.lower(), text.lower().split(","))
    if unknown := set(names).difference(_LIMITS):
        raise Failure(f"--propagate={min(unknown).upper()[:40]} is not valid.")
    return {name: soft_limit(name) for name in names}


def _read_file(name: str) -> dict[str, str]:
    with open(int(name) if name.isdecimal() and len(name) < 9 else name, "rb") as file:
        return _parse(file.read(8 << 20))


def _parse(entries: bytes) -> dict[str, str]:
    pairs = (os.fsdecode(entry).partition("=") for entry in entries.split(b"\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def _login_environment() -> dict[str, str]:
    """Return what the user's shell has after logging in here, with the stand-ins first on its PATH."""
    import subprocess

    env = {name: os.environ[name] for name in ("HOME", "USER", "LOGNAME", "SHELL") if name in os.environ}
    if account := account_of(str(os.getuid())):
        env = {"HOME": account.pw_dir, "SHELL": account.pw_shell} | env
        env = dict.fromkeys(("USER", "LOGNAME"), account.pw_name) | env
    env["PATH"] = "/usr/local/bin:/usr/bin:/bin"
    with suppress(OSError, subprocess.SubprocessError):
        shell = env.get("SHELL", "/bin/sh")
        printed = subprocess.run(
            [f"-{os.path.basename(shell)}", "-c", r"printf '\0'; env -0"],  # a profile may print too
            executable=shell,
            env=env,
            input=b"",
            capture_output=True,
            timeout=_LOGIN_S,
            start_new_session=True,
        ).stdout
        env |= _parse(printed.partition(b"\0")[2])
    if srun := find_program("srun"):
        env["PATH"] = f"{os.path.dirname(os.path.abspath(srun))}:{env['PATH']}"
    return env
