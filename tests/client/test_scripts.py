import shlex

import pytest

from xce.cli.submit import submit
from xce.client.foreign import check_covered
from xce.client.scripts import MAX_SCRIPT_BYTES, JobScript, read_script
from xce.errors import InputError

CLEAN = b"#!/bin/sh\n#XCE -n 2 --name 'a #1'  # it's two\n\n# a note\n#XCE -o x#y\necho hi\n"


def read(word):
    return read_script([word])


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(text, name="job.sh", mode=0o644):
        (tmp_path / name).write_bytes(text)
        (tmp_path / name).chmod(mode)
        return name

    return save


def test_directives_are_split_as_a_shell_would(save):
    assert read(save(CLEAN)) == JobScript(
        "job.sh",
        CLEAN,
        [(2, ["-n", "2", "--name", "a #1"]), (5, ["-o", "x#y"])],
        [],
        [],
    )


def test_a_script_saved_on_windows_is_the_same_script(save):
    assert read(save(b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n"))) == read(save(CLEAN))


def test_a_script_whose_lines_end_in_carriage_returns_is_the_same_script(save):
    assert read(save(CLEAN.replace(b"\n", b"\r"))) == read(save(CLEAN))


def test_case_indentation_and_leading_empty_lines_do_not_matter(save):
    script = read(save(b"\n\n#!/bin/bash\n  #xce\t-n 2\n##XCE -n 3\n# XCE is a scheduler\n"))
    assert script.text.startswith(b"#!/bin/bash")
    assert script.directives == [(4, ["-n", "2"])]


def test_a_line_after_the_first_command_is_refused(save):
    for text in (b"#!/bin/sh\nset -e\n#XCE -n 2\n", b"#!/bin/sh\necho $((1 << n))\n#XCE -n 2\n"):
        with pytest.raises(InputError, match=r"job\.sh, line 3: .* first command, which is on line 2"):
            read(save(text))


@pytest.mark.parametrize(
    "body",
    [
        b"cat > a.sh <<'END'\n#XCE -n 9\n#SBATCH -n 9\nEND\n",
        b"cat <<-END | tee a\n\t#XCE -n 9\n\tEND\n",
        b'text = f"""#!/bin/sh\n#XCE -n 9\n#SBATCH -n 9\n"""\n',
        b"true\n##SBATCH -n 9\n# SBATCH -n 9\n#$HOME is set\n#PBS users, see the wiki\n#SBATCH\n",
    ],
)
def test_lines_that_are_only_text_ask_nothing(save, body):
    script = read(save(b"#XCE -n 2\n" + body + b"#PBS -h\n"))
    assert script.directives == [(1, ["-n", "2"])]
    assert [line.text for line in script.foreign] == [" -h"]
    assert script.slurm == []


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("#PBS -l select=1:ncpus=4:mem=4gb -l walltime=1:00:00 -N a", {"slots", "mem", "time", "name"}),
        ('#BSUB -J "a[1-9]" -W 1:00', {"array", "time"}),
        ("#PBS -l scratch=1gb", None),
        ("#$ -pe smp 4", None),
        ("# flux: -N2", None),
    ],
)
def test_a_foreign_line_needs_each_of_its_counterparts(save, line, options):
    lines = read(save(line.encode())).foreign
    if options is None:
        with pytest.raises(InputError, match=r"line 1: .* knows no option"):
            check_covered("job.sh", lines, [option.name for option in submit.params])
        return
    check_covered("job.sh", lines, options)
    for option in options:
        with pytest.raises(InputError, match=f"line 1: .* `#XCE --{option} "):
            check_covered("job.sh", lines, options - {option})


@pytest.mark.parametrize(
    "command",
    [
        "bash job.sh other.sh",
        "/bin/sh -eu job.sh",
        "bash -o pipefail job.sh",
        "python3.11 -u -W ignore job.sh",
        "env -u B A=1 bash job.sh",
        "env A=1 ./job.sh",
        "nice -n 5 timeout 1h ./job.sh",
        "conda run -n test python job.sh",
        "uv run --env-file settings job.sh",
        "bash -lc './job.sh 1 > log'",
    ],
)
def test_the_lines_of_a_script_behind_an_interpreter_count(save, command):
    save(CLEAN, mode=0o755)
    save(b"A=1\n", "settings")
    script = read_script(shlex.split(command))
    assert (script.text, script.directives) == (b"", read("job.sh").directives)


@pytest.mark.parametrize(
    "command",
    ["cp job.sh b", "grep bash job.sh", "env cat job.sh", "python -m zipfile job.sh", "sh -c 'cat job.sh'"],
)
def test_the_lines_of_a_script_that_is_only_data_do_not(save, command):
    save(CLEAN, mode=0o755)
    assert read_script(shlex.split(command)) is None


def test_an_ordinary_program_is_run_where_it_lies(save):
    assert read("./" + save(b"#!/usr/bin/env python3\nimport sibling\n", "fit.py", 0o755)) is None
    assert read("./" + save(b"\x7fELF\0\n#XCE -n 2\n", "binary", 0o755)) is None


def test_a_file_here_does_not_stand_in_for_a_program_on_the_path(save):
    assert read(save(CLEAN, "true")) is None


def test_an_open_quote_and_an_empty_or_huge_script_are_refused(save):
    with pytest.raises(InputError, match="is empty"):
        read(save(b""))
    with pytest.raises(InputError, match=r"job\.sh, line 1: a quotation mark"):
        read(save(b"#XCE --name 'a\n"))
    with pytest.raises(InputError, match="over the limit"):
        read(save(CLEAN + b"#" * MAX_SCRIPT_BYTES))
