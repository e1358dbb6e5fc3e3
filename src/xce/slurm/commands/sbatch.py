"""`sbatch`: submit a script."""

import os
import sys
from codecs import BOM_UTF8

from xce.client import Client, JobState
from xce.client.programs import find_program
from xce.client.scripts import MAX_SCRIPT_BYTES, TOO_LONG, parse_script
from xce.slurm.commands import CLUSTER, batch
from xce.slurm.commands.job_options import NO_COMPONENTS, layered, syntax_of
from xce.slurm.commands.program import Failure
from xce.slurm.commands.submission import in_slurms_words

SYNTAX = syntax_of("sbatch", batch.USAGE)


def main(argv: list[str]) -> int:
    line = SYNTAX.parse(argv)
    if line.words[:1] == [":"]:
        raise Failure(NO_COMPONENTS)
    if "wrap" in line.options:
        if line.words:
            raise Failure("Script arguments not permitted with --wrap option")
        name, path, text = "wrap", "", os.fsencode(f"#!/bin/sh\n{line.options['wrap']}\n")
        script = parse_script(name, b"")
    else:
        path = _find(line.words[0]) if line.words else ""
        name, text = os.path.basename(path) or "sbatch", _read(path)
        script = parse_script(name, text)
    options = layered(batch.directives(SYNTAX, script), SYNTAX.from_environment(), line.options)
    if script.directives:
        SYNTAX.ignore(f"#XCE on line {script.directives[0][0]} of {name}", "only `xce submit` reads it")
    batch.check_others(script, options)
    with Client() as client:
        with in_slurms_words("sbatch"):
            job = batch.batch_job(SYNTAX, options, client, script, path)
            job_id = job.submit([name, *line.words[1:]], script=text).id
        if "parsable" in options:
            print(f"{job_id};{CLUSTER}" if "clusters" in options else job_id, flush=True)
        elif "quiet" not in options:
            where = f" on cluster {CLUSTER}" if "clusters" in options else ""
            print(f"Submitted batch job {job_id}{where}", flush=True)
        return _wait(client, job_id) if "wait" in options else 0


def _find(word: str) -> str:
    return os.path.abspath(word if os.path.lexists(word) else find_program(word) or word)


def _read(path: str) -> bytes:
    try:
        with open(path or sys.stdin.fileno(), "rb", closefd=bool(path)) as file:
            text = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError:
        raise Failure(f"Unable to open file {os.path.relpath(path or '-')}") from None
    if len(text) > MAX_SCRIPT_BYTES:
        raise Failure(f"the script {TOO_LONG}")
    if not text.strip():
        raise Failure("Batch script contains only whitespace!" if text else "Batch script is empty!")
    if text.startswith(BOM_UTF8):
        raise Failure("Batch script begins with a byte order mark; convert it with dos2unix")
    if not text.startswith(b"#!"):
        raise Failure("This does not look like a batch script. Begin it with a line such as #!/bin/sh")
    if b"\0" in text:
        raise Failure("the script holds a NUL character, so it is not text")
    if b"\r\n" in text or b"\r" in text.partition(b"\n")[0]:
        raise Failure("Batch script contains DOS line breaks (\\r\\n); convert it with dos2unix")
    return text


def _wait(client: Client, job_id: int) -> int:
    """Return the highest exit code of the job's tasks. One that did not end by itself counts as 1."""
    if client.wait(job_id).keys() == {JobState.DONE}:
        return 0
    with client.through_outages():
        failed = client.jobs(job_id, states=[JobState.FAILED])
    return max([1, *(job.exit_code for job in failed if not job.signal)])
