import os
import subprocess
import sys
from datetime import datetime, timedelta

import pytest

from xce.errors import XceError
from xce.slurm import values
from xce.slurm.commands import COMMANDS, amounts
from xce.slurm.commands.job_options import layered, syntax_of
from xce.slurm.commands.link import link
from xce.slurm.commands.program import Failure
from xce.slurm.commands.syntax import Option, Syntax
from xce.text.hosts import host_list
from xce.text.units import MINUTE_NS


@pytest.fixture
def sbatch():
    return syntax_of("sbatch", "")


def test_options_are_read_as_getopt_long_reads_them(sbatch):
    line = sbatch.parse(["-Hn4", "--job=a b", "--mem", "1G", "--nice", "-c", "-2", "job.sh", "-t", "--", "x"])
    assert line.options == {
        **{"hold": "", "ntasks": "4", "job-name": "a b", "mem": "1G", "nice": "", "cpus-per-task": "-2"}
    }
    assert line.words == ["job.sh", "-t", "--", "x"]


def test_a_command_that_runs_none_takes_options_after_other_words():
    line = Syntax("scancel", "", Option("-u --user=NAME")).parse(["7", "-uada", "--", "-8"])
    assert line == ([("user", "ada")], ["7", "-8"])


@pytest.mark.parametrize(
    ("word", "complaint"),
    [
        ("--cp=2", "option '--cp=2' is ambiguous; possibilities: '--cpu-freq' '--cpus-per-gpu'"),
        ("--nothing", "unrecognized option '--nothing'"),
        ("--hold=1", "option '--hold' doesn't allow an argument"),
        ("--time", "option '--time' requires an argument"),
        ("-Hz", "invalid option -- 'z'"),
        ("-n", "option requires an argument -- 'n'"),
    ],
)
def test_bad_usage_is_told_as_slurm_tells_it(sbatch, word, complaint):
    with pytest.raises(Failure, match=f"sbatch: {complaint}") as failure:
        sbatch.parse([word])
    assert failure.value.status == 255


def test_an_option_is_ignored_with_one_warning_or_refused_by_name(sbatch, capsys):
    assert sbatch.parse(["--hint=a", "--hin=b"]).given == []
    assert sbatch.from_environment({"SBATCH_HINT": "c"}) == {}
    assert capsys.readouterr().err.count("sbatch: warning: --hint is ignored") == 1
    with pytest.raises(Failure, match="--container is not supported"):
        sbatch.parse(["--conta=x"])


def test_later_layers_replace_what_they_exclude(sbatch):
    env = {"SBATCH_TIMELIMIT": "5", "SBATCH_MEM_PER_CPU": "1", "SBATCH_REQUEUE": "", "SBATCH_WAIT": "no"}
    merged = layered({"mem": "2", "time": "1"}, sbatch.from_environment(env), {"no-requeue": ""})
    assert merged == {"time": "5", "mem-per-cpu": "1", "no-requeue": ""}
    with pytest.raises(Failure, match="mutually exclusive"):
        layered({"mem": "2", "mem-per-gpu": "1"})


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("90", 90), ("1:01", 2), ("2:00:00", 120), ("1-2", 1560), ("1-0:5", 1445), ("UNLIMITED", 0), ("0", 0)],
)
def test_a_time_limit_is_whole_minutes(text, minutes):
    assert amounts.limit_ns(text) == minutes * MINUTE_NS


def test_begin_times():
    tomorrow = (datetime.now() + timedelta(days=1)).date()
    assert amounts.moment("now+2hours") == timedelta(hours=2) == amounts.moment("now+7200")
    assert (
        amounts.moment("2090-05-17T18:30")
        == amounts.moment("05/17/90-6:30pm")
        == datetime(2090, 5, 17, 18, 30)
    )
    assert amounts.moment("tomorrow").date() >= tomorrow
    assert amounts.moment_ns("0001-01-01") == 0
    assert amounts.moment("teatime").hour == 16
    for text in ("soon", "25:00", "now+1fortnight", "", "2090-13-01", "9999-01-01"):
        with pytest.raises(Failure, match="Invalid --begin"):
            amounts.moment(text)


@pytest.mark.parametrize(
    ("text", "expression"),
    [
        ("a,b", "a && b"),
        ("a|b&c", "(a || b) && c"),
        ("a&(b|c)&d", "a && (b || c) && d"),
        ("a*2", ""),
        ("(a", ""),
    ],
)
def test_a_constraint_is_read_from_left_to_right(text, expression):
    assert values.constraint(text) == expression


def test_a_files_folder_is_expanded_as_a_shell_would(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.setenv("RUN", "r1")
    assert amounts.file_name("~/$RUN/%3t-%x-$RUN%%", {"t": 7, "x": "fit"}) == "/home/ada/r1/007-fit-$RUN%"


def test_a_node_list_keeps_its_order():
    assert host_list(["n1", "n2", "n3"]) == "n[1-3]"
    assert host_list(["n3", "n1"]) == "n3,n1"


def test_link_can_be_repeated_and_replaces_no_other_program(tmp_path):
    link(tmp_path / "bin")
    link(tmp_path / "bin")
    assert sorted(os.listdir(tmp_path / "bin")) == [".xce-after-profile", *sorted(COMMANDS)]
    (tmp_path / "sinfo").write_text("#!/bin/sh\n")
    with pytest.raises(XceError, match="has a sinfo that is not XCE's"):
        link(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["bin", "sinfo"]


def test_a_stand_in_runs_under_a_python_with_a_space_in_its_path(tmp_path, monkeypatch):
    (tmp_path / "my venv").symlink_to(sys.prefix)
    monkeypatch.setattr(
        sys, "executable", f"{tmp_path}/my venv/{os.path.relpath(sys.executable, sys.prefix)}"
    )
    link(tmp_path)
    assert subprocess.check_output([tmp_path / "sbatch", "--version"]).startswith(b"slurm 22.05")


def test_sbatch_imports_nothing_slow():
    code = "import sys, xce.slurm.commands.sbatch, xce.slurm.values; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"click", "asyncio", "lark", "ssl", "xce.config.tables"}.intersection(loaded)
