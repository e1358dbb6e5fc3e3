"""A batch job: a script's `#SBATCH` lines, and what sbatch and `xce submit` make of them."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import Any, Final

from xce.client import Client, InputError
from xce.client.foreign import check_covered
from xce.client.outputs import check_output
from xce.client.programs import find_program
from xce.client.scripts import JobScript
from xce.options import parse_array
from xce.slurm import variables
from xce.slurm.commands import amounts, environment
from xce.slurm.commands.job_options import GPUS, MEMORY, NO_COMPONENTS, layered, syntax_of
from xce.slurm.commands.link import for_login_shell, is_stand_in
from xce.slurm.commands.program import Failure, Rejected
from xce.slurm.commands.submission import NewJob
from xce.slurm.commands.syntax import Options, Syntax

USAGE: Final = "[OPTIONS] [SCRIPT [ARGUMENTS]]"
NO_INDEX: Final = 4_294_967_294  # what %a is outside an array

# By `xce submit`'s name for an option, the options of sbatch that it takes the place of.
COUNTERPARTS: Final = {
    "slots": ("ntasks", "cpus-per-task", "ntasks-per-node"),
    "mem": MEMORY,
    "gpus": GPUS,
    "resreq": ("nodes", "constraint"),
    "name": ("job-name",),
    "queue": ("partition",),
    "project": ("account",),
    "after": ("dependency",),
    "rerunnable": ("requeue", "no-requeue"),
    **{name: (name,) for name in ("time", "qos", "exclusive", "output", "error", "chdir", "signal")},
    **{name: (name,) for name in ("array", "begin", "hold")},
}

# These read alike, so the variables and file names of the job can follow them.
_PASSED_ON: Final = {"cwd": "chdir", "name": "job-name", "array": "array", "queue": "partition"}


def directives(syntax: Syntax, script: JobScript) -> Options:
    """Return the options of a script. As in Slurm, its lines are read as one command line."""
    words: list[str] = []
    for number, line in script.slurm:
        if line is None:
            why = "it must start its line, and come before the first command"
            syntax.ignore(f"#SBATCH on line {number} of {script.name}", why)
        else:
            try:
                words += shlex.split(line, comments=True)
            except ValueError as error:
                raise Failure(f"{script.name}, line {number}: {str(error).lower()}", fatal=True) from None
    found, rest = syntax.scan(words)
    if rest and rest[0].lower() in ("hetjob", "packjob"):
        raise Failure(NO_COMPONENTS)
    if rest:
        raise Failure(f"Invalid directive found in batch script: {rest[0][:80]}", 255)
    return dict(syntax.screen(found))


def check_others(script: JobScript, options: Options, given: Collection[str] = ()) -> None:
    """Slurm reads `#PBS` and `#BSUB` lines and XCE does not, so they may ask for nothing more."""
    if "ignore-pbs" not in options:
        covered = [each for each, names in COUNTERPARTS.items() if options.keys() & names]
        lines = [each for each in script.foreign if each.scheduler in ("PBS", "BSUB")]
        remedy = "Write #SBATCH lines for them, or do without by `#SBATCH --ignore-pbs`."
        check_covered(script.name, lines, [*covered, *given], remedy)


def as_sbatch_would(
    script: JobScript,
    keywords: dict[str, Any],
    given: Collection[str],
    added: dict[str, str],
    client: Client,
    warn: Callable[[str], None],
) -> tuple[dict[str, Any], Options]:
    """For `xce submit`: return its keywords on top of what the `#SBATCH` lines ask, and those lines' options.

    `given` names its options, and `added` has its `--env`. A script that gives a `#XCE` option in place of
    each of Slurm's serves both schedulers, and is not a job of Slurm's kind.
    """
    syntax = syntax_of("sbatch", USAGE)
    syntax.warn = warn
    try:
        own = directives(syntax, script)
        if script.directives and _without(own, given) in ({}, {"nodes": "1"}):
            check_covered(script.name, script.foreign, given)
            return keywords, {}
        options = layered(own, syntax.from_environment())
        options = _without(options, set(given) - {"after", "resreq"})  # these add up
        if "test-only" in options:
            raise Failure("--test-only is for sbatch")
        check_others(script, options, given)
        options |= {name: keywords[key] for key, name in _PASSED_ON.items() if keywords.get(key)}
        job = batch_job(syntax, options, client, script, os.path.abspath(script.name), list(given))
    except (Failure, Rejected) as error:
        first_line = str(error).removeprefix("sbatch: ").split("\n")[0]
        cause = error.words if isinstance(error, Rejected) else first_line
        raise InputError(f"{script.name}, in its #SBATCH lines: {cause}") from None
    if re.search(rb"(?m)^[^#\n]*\bsrun\b", script.text) and not is_stand_in(find_program("srun") or ""):
        warn(f"{script.name} calls srun, and XCE's is not on the PATH; `xce slurm link FOLDER` writes it")
    merged = job.keywords | keywords | {"cwd": job.keywords["cwd"], "amend": job.amend}
    for name in keywords.keys() & job.keywords.keys() & {"after", "after_any", "after_fail", "after_each"}:
        merged[name] = job.keywords[name] + keywords[name]
    if "resreq" in keywords:
        theirs = job.keywords["resreq"]
        theirs = re.sub(r"span\[.*?\]", "", theirs) if "span" in keywords["resreq"].lower() else theirs
        merged["resreq"] = f"{theirs} {keywords['resreq']}".strip()
    return merged | {"env": job.keywords["env"] | added}, options


def _without(options: Options, given: Collection[str]) -> Options:
    """Return the options that none of these of `xce submit` takes the place of."""
    replaced = {name for each in given for name in COUNTERPARTS.get(each, ())}
    if not re.fullmatch("gpu[^,]*", options.get("gres", "")):
        replaced.discard("gres")
    return {name: value for name, value in options.items() if name not in replaced}


def batch_job(
    syntax: Syntax, options: Options, client: Client, script: JobScript, path: str, given: Sequence[str] = ()
) -> NewJob:
    """`given` names the options of `xce submit` that will be passed along with the job's keywords."""
    job = NewJob(syntax, options, client, os.path.basename(script.name), path)
    if options.get("kill-on-invalid-dep", "yes").lower() != "yes":
        syntax.ignore("--kill-on-invalid-dep=no", "a job whose dependency cannot be met is cancelled")
    array, cwd = options.get("array", ""), os.path.abspath(options.get("chdir", ""))
    mode = options.get("open-mode", "")[:1].lower()
    env = job.environment(from_login=True) | environment.owner(client.user)
    env = {"TMPDIR": "/tmp"} | env | {"ENVIRONMENT": "BATCH"} | ({"PWD": cwd} if "chdir" in options else {})
    env |= variables.named(NODE_ALIASES="(null)", EXPORT_ENV=options.get("export"), OPEN_MODE=mode)
    env |= for_login_shell(script.text, env)
    env |= _array_variables(parse_array(array).indices) if array else {}
    known: dict[str, int | str] = {"x": job.name, "u": client.user, "s": "batch", "t": 0, "n": 0}
    known |= {} if array else {"a": NO_INDEX}
    files = {"output": "slurm-%j.out" if "a" in known else "slurm-%A_%a.out"} | options
    for stream in ("output", "error", "input"):
        if files.get(stream) and stream not in given:
            pattern = amounts.file_name(files[stream], known, for_worker=True)
            job.launch[stream] = os.fsencode(os.devnull if pattern.lower() == "none" else pattern)
            if stream != "input":
                check_output(pattern, cwd)
    as_in_xce = not mode and {"output", "retries", "requeue_exit"}.intersection(given)  # reruns add to it
    job.launch |= {"slurm": True, "append": None if as_in_xce else mode == "a"}
    job.keywords |= {"env": env, "array": array, "rerunnable": "no-requeue" not in options}
    return job


def _array_variables(indices: Sequence[int]) -> dict[str, str]:
    steps = {later - earlier for earlier, later in pairwise(indices)}
    return variables.named(
        ARRAY_TASK_COUNT=len(indices),
        ARRAY_TASK_MIN=indices[0],
        ARRAY_TASK_MAX=indices[-1],
        ARRAY_TASK_STEP=steps.pop() if len(steps) == 1 else 1,
    )
