"""The page on Slurm's commands. `python -m tests.slurm.launching.test_page` rewrites its tables."""

import re
from importlib import import_module
from itertools import groupby

from tests.cluster import clean_environment, run_command
from tests.manual import ROOT, run_page
from xce.slurm.commands import COMMANDS, records, sacct, sacctmgr, scontrol, sinfo, squeue, sshare
from xce.slurm.commands.fields import FIELDS
from xce.slurm.commands.job_options import TABLE

PAGE = "docs/slurm-commands.md"
ROWS = r"(?s)(?<=\| Commands \| Options \| In XCE \|\n\|---\|---\|---\|\n).*?(?=^$)"
FIELD_ROWS = r"(?s)(?<=\| Where \| Fields \|\n\|---\|---\|\n).*?(?=^$)"


def table():
    groups = TABLE | {
        name: import_module(f"xce.slurm.commands.{name}").SYNTAX.options for name in COMMANDS[3:]
    }
    rows = []
    for commands, options in groups.items():
        is_full = commands in TABLE  # what the other commands honour is in their `--help`
        meanings = [(each.fate, each.note * (is_full or each.fate != "honoured"), each) for each in options]
        for (fate, note), alike in groupby(meanings, lambda meaning: meaning[:2]):
            specs = ", ".join(f"`{each.spec if is_full else each.flags[-1]}`" for *_, each in alike)
            meaning = (note or "Honoured") if fate == "honoured" else f"**{fate.title()}:** {note}"
            cells = (commands.replace(" ", ", "), specs, meaning)
            rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n")
    return "".join(rows)


def field_table():
    def spelled(text):
        names, _, *letter = text.split(" ")
        return " %".join([names, *letter])

    lists = {
        "`squeue -O`, and `-o`": [spelled(field.spelling) for field in FIELDS if field.spelling],
        "The same, as for a job that does not ask for it": [
            spelled(field.spelling) for field in squeue.UNSET
        ],
        "`sacct -o`": [name for name, field in sacct.BY_NAME.items() if field in FIELDS],
        "The same, empty": sacct.UNSET,
        "The same, empty with a warning: not measured": sacct.UNMEASURED,
        "`sinfo -O`, and `-o`": [spelled(field.spelling) for field in sinfo.FIELDS],
        "`scontrol show`": records.ENTITIES,
        "`scontrol update JobId=ID`": scontrol.JOB_KEYS,
        "`scontrol`, refused": " ".join(scontrol.REFUSED).split(),
        "`sacctmgr show`": dict.fromkeys(sacctmgr.HEADERS.values()),
        "`sshare -o`": sshare.WIDTHS,
    }
    return "".join(f"| {where} | {', '.join(names)} |\n" for where, names in lists.items())


def as_it_should_be():
    page = (ROOT / PAGE).read_text()
    for rows, text in ((ROWS, table()), (FIELD_ROWS, field_table())):
        page, found = re.subn(rows, text.replace("\\", r"\\"), page, count=1, flags=re.M)
        assert found
    return page


def test_the_tables_are_those_that_the_commands_read():
    assert (ROOT / PAGE).read_text() == as_it_should_be()


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.delenv("XCE_CREDENTIALS", raising=False)
    env = clean_environment(tmp_path / "cluster")
    try:
        printed = run_page(PAGE, tmp_path, env)
    finally:
        run_command("xce", "down", "--force", env=env)
    assert "Submitted batch job 1\n0: task 0 of 2\n1: task 1 of 2\n3\n3\n3\n" in printed
    assert "   3_[1-3%2]    sweep PD  45:00 (JobHeldUser)\n" in printed and "\n3_2|FAILED|1:0\n" in printed


if __name__ == "__main__":
    (ROOT / PAGE).write_text(as_it_should_be())
