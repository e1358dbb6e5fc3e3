"""Loading a workload or a cluster from any file that XCE reads. Content decides the format, not the name."""

import os
import re
from contextlib import nullcontext
from typing import TYPE_CHECKING

from xce.config.cluster import MAX_FILE_CHARACTERS, Cluster, parse_cluster
from xce.errors import InputError
from xce.text.wording import blaming
from xce.workloads.source import JOB_IDS, Header, Source, find_header, gunzipped, opened
from xce.workloads.swf import read_swf
from xce.workloads.workload import Workload, rare_collections

if TYPE_CHECKING:
    from xce.slurm.jobs import Records

_SLURM_CLUSTER = r"(?im)^[ \t]*(?:(?:NodeName|PartitionName|ClusterName|SlurmctldHost)[ \t]*=|Include )"
_OF_A_SITE = ("sacct.txt", "slurm.conf", "config.txt", "nodes.txt")
_FORMATS = "XCE reads SWF, CSV with job_id, submit and runtime, Slurm's sacct output, and .replay recordings"


def load_workload(path: str | os.PathLike[str], fields: str = "", infer_cluster: bool = True) -> Workload:
    """Read a history of jobs: a file, a folder from `xce slurm collect`, or one of consecutive recordings.

    `fields` names the columns of a dump with no header. Without `infer_cluster`, the work of finding the
    hosts of a Slurm history is saved.
    """
    folder = os.fspath(path) if os.path.isdir(path) else ""
    with rare_collections():
        read: Workload | Records | None = None
        if not folder or (history := _history_in(folder)):
            with opened(history if folder else path) as source:
                read = _read_text(source, fields) if source.is_text else _read_packed(source, path)
        if read is None:
            read = _read_recording(path)  # which names itself in its complaints
        elif not isinstance(read, Workload):
            from xce.slurm.reading import slurm_workload

            with nullcontext() if folder else blaming(path):
                read = slurm_workload(read, infer_cluster, folder)
    if not read.jobs:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in read.skipped.items())
        raise InputError(f"{path}: there is no job to simulate" + (f" (skipped: {causes})" if causes else ""))
    return read


def load_any_cluster(path: str | os.PathLike[str], beside: str = "") -> Cluster:
    """Read a cluster from XCE's TOML, a slurm.conf, scontrol's output, or a collected folder.

    A Slurm cluster that has no accounts or QOS of its own takes those of the folder `beside` it.
    """
    if os.path.isdir(path):
        from xce.slurm.folder import find, folder_cluster

        if not any(find(os.fspath(path), name) for name in _OF_A_SITE):
            raise InputError(f"{path}: the folder has no slurm.conf, nor the files of `xce slurm collect`")
        return folder_cluster(os.fspath(path), beside)
    with opened(path) as source:
        if re.search(_SLURM_CLUSTER, source.head):
            from xce.slurm.folder import file_cluster

            return file_cluster(source, os.path.dirname(path), beside)
        if source.head.lstrip().startswith(("NODELIST", "PARTITION")):
            raise InputError("sinfo rounds and omits too much; give slurm.conf or `scontrol show nodes`")
        if re.match(r"\s*(?:{|\w+\|\w+\|)", source.head):
            raise InputError("this describes no cluster; give XCE's TOML, slurm.conf or a collected folder")
        text = source.text(MAX_FILE_CHARACTERS)
        if not re.search(r"(?m)^[ \t]*[^#\s]", text):
            raise InputError("the file is empty, so it describes no cluster")
    return parse_cluster(text, os.fspath(path))


def _history_in(folder: str) -> str:
    """Return the path of a folder's Slurm history, or "" if it holds recordings."""
    from xce.slurm.folder import HISTORY, find

    if (path := find(folder, HISTORY)) or any(name.endswith(".replay") for name in os.listdir(folder)):
        return path
    raise InputError(f"{folder}: the folder has no {HISTORY} from `xce slurm collect`, and no .replay file")


def _read_text(source: Source, fields: str) -> "Workload | Records":
    if not source.head.strip():
        raise InputError(f"the file is empty; {_FORMATS}")
    first_row = re.search(r"(?m)^[ \t]*([^;#\s].*)", source.head)
    if not fields and (not first_row or re.match(r"(?:[-+.\deE]+[ \t]+){8}", first_row[1])):
        return read_swf(source.blocks())

    from xce.slurm import columns, sacct
    from xce.workloads.jobs_csv import COLUMN_OF_KEY, read_csv

    if not fields and (records := sacct.read_unlike_a_table(source)):
        return records
    header = find_header(source.head, COLUMN_OF_KEY.keys() | sacct.COLUMNS)
    if not (fields or header) and re.match(columns.XDMOD_ROW, source.head):
        fields = columns.XDMOD_FIELDS
    if fields and not (header and JOB_IDS.intersection(header.keys)):
        separator = "|" if "|" in source.head else max("|,;\t", key=source.head.count)
        header = Header(re.split(r"[\s,|]+", fields.strip(" ,|")), separator, 0)
    if not header and re.search(_SLURM_CLUSTER, source.head):
        raise InputError("this describes a cluster; give it with --cluster, after a history of jobs")
    if not header and source.head.partition("\n")[0].count("|") >= 3:
        raise InputError(f"no header; list the columns with --fields JobID,Submit,..., or {columns.ADVICE}")
    if not header:
        raise InputError(f"no header line or SWF row was found; {_FORMATS}")
    ours = "runtime" in header.keys or "job_id" in map(str.lower, header.names)
    if ours or not (sacct.COLUMNS - COLUMN_OF_KEY.keys()) & set(header.keys):
        return read_csv(source.lines(), header)
    return sacct.read_table(source, header)


def _read_packed(source: Source, path: str | os.PathLike[str]) -> Workload | None:
    """Read a gzipped recording. Return None for a plain one, and refuse all else."""
    from tempfile import NamedTemporaryFile

    from xce.recording.file import is_recording

    if is_recording(path):
        return None
    if not (source.gzipped and os.path.isfile(path)):
        raise InputError(_not_text(source))
    with NamedTemporaryFile(suffix=".replay") as unpacked:
        for number, block in enumerate(gunzipped(path)):
            unpacked.write(block)
            unpacked.flush()
            if number == 0 and not is_recording(unpacked.name):
                raise InputError(_not_text(source))
        return _read_recording(unpacked.name)


def _read_recording(path: str | os.PathLike[str]) -> Workload:
    from xce.workloads.recording import load_recording  # Cap'n Proto is slow to import

    return load_recording(path)


def _not_text(source: Source) -> str:
    if source.is_packed:
        return "this is a workbook or an archive; save the sheet as CSV, or unpack it (only gzip is read)"
    return f"this is neither UTF-8 text nor a recording; if it is UTF-16, save it as UTF-8. {_FORMATS}"
