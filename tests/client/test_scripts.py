import pytest

from xce.client.scripts import MAX_SCRIPT_BYTES, read_script
from xce.errors import InputError

CLEAN = b"#!/bin/sh\n#XCE -n 2 --name 'a #1'  # it's two\n\n# a note\n#XCE -o x#y\necho hi\n"


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(text, name="job.sh", mode=0o644):
        (tmp_path / name).write_bytes(text)
        (tmp_path / name).chmod(mode)
        return name

    return save


def test_directives_are_split_as_a_shell_would(save):
    assert read_script(save(CLEAN)) == (CLEAN, [(2, ["-n", "2", "--name", "a #1"]), (5, ["-o", "x#y"])], [])


def test_a_script_saved_on_windows_is_the_same_script(save):
    assert read_script(save(b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n"))) == read_script(save(CLEAN))


def test_a_script_whose_lines_end_in_carriage_returns_is_the_same_script(save):
    assert read_script(save(CLEAN.replace(b"\n", b"\r"))) == read_script(save(CLEAN))


def test_case_indentation_and_leading_empty_lines_do_not_matter(save):
    script = read_script(save(b"\n\n#!/bin/bash\n  #xce\t-n 2\n##XCE -n 3\n# XCE is a scheduler\n"))
    assert script.text.startswith(b"#!/bin/bash")
    assert script.directives == [(4, ["-n", "2"])]


def test_lines_that_are_not_read_get_a_warning(save):
    late = read_script(save(b"#!/bin/sh\nset -e\n#XCE -n 2\n"))
    assert (late.directives, late.warnings) == (
        [],
        ["job.sh, line 3: #XCE lines after the first command are not read"],
    )
    assert "#SBATCH lines are not read" in read_script(save(b"#!/bin/sh\n#SBATCH -n 2\n")).warnings[0]


def test_an_ordinary_program_is_run_where_it_lies(save):
    assert read_script("./" + save(b"#!/usr/bin/env python3\nimport sibling\n", "fit.py", 0o755)) is None
    assert read_script("./" + save(b"\x7fELF\0\n#XCE -n 2\n", "binary", 0o755)) is None


def test_a_file_here_does_not_stand_in_for_a_program_on_the_path(save):
    assert read_script(save(CLEAN, "true")) is None


def test_an_open_quote_and_an_empty_or_huge_script_are_refused(save):
    with pytest.raises(InputError, match="is empty"):
        read_script(save(b""))
    with pytest.raises(InputError, match=r"job\.sh, line 1: a quotation mark"):
        read_script(save(b"#XCE --name 'a\n"))
    with pytest.raises(InputError, match="over the limit"):
        read_script(save(CLEAN + b"#" * MAX_SCRIPT_BYTES))
