"""What holds for every command of the three programs: help, completion, errors, Ctrl-C and closed pipes."""

import os
import re
import shlex
import signal
import subprocess
import sys

import click
import pytest

from tests.cluster import clean_environment, run_command
from xce.cli.xce import xce
from xce.cli.xceadmin import xceadmin
from xce.cli.xcesched import xcesched
from xce.local.supervisor import program

PROGRAMS = {top.name: top for top in (xce, xceadmin, xcesched)}


def contexts(command, parent=None):
    context = click.Context(command, parent, command.name, terminal_width=78, **command.context_settings)
    yield context
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from contexts(command.get_command(context, name), context)


COMMANDS = {context.command_path: context for top in PROGRAMS.values() for context in contexts(top)}
every_command = pytest.mark.parametrize("context", COMMANDS.values(), ids=COMMANDS)
every_program = pytest.mark.parametrize("name", PROGRAMS)


@pytest.fixture
def env(tmp_path):
    return clean_environment(tmp_path / "cluster")


@every_command
def test_the_help_fits_and_has_an_example_with_real_options(context):
    text = context.get_help()
    assert max(map(len, text.splitlines())) <= 80
    assert not re.search(r"\w\.\.\.$", text.partition("\nCommands:")[2], re.MULTILINE), "a summary is cut"
    examples = re.search(r"Examples?:\n(.*?)\n\n", text, re.DOTALL)[1].replace("\\\n", "")
    uses = re.findall(rf"\b{context.command_path}\b((?:(?! -- )[^&|)\n])*)", examples)
    assert uses
    if not isinstance(context.command, click.Group):
        options = {word for use in uses for word in shlex.split(use) if word.startswith("-")}
        assert options <= {option for param in context.command.params for option in param.opts}


@every_command
def test_the_shell_completes_file_names(context):
    for param in context.command.params:
        if re.match("FILE|DIR|WORKLOAD", param.make_metavar(context)):
            assert [item.type for item in param.shell_complete(context, "")] in (["file"], ["dir"]), param


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("xce sub", "submit"), ("xceadmin scheduler rec", "record"), ("xcesched --sim-v", "--sim-verify")],
)
def test_bash_completes_each_program(env, typed, offered):
    name = typed.split()[0]
    script = f"""
        eval "$(_{name.upper()}_COMPLETE=bash_source {name})"
        COMP_WORDS=({typed}) COMP_CWORD={typed.count(" ")}
        _{name}_completion {name}
        echo "${{COMPREPLY[@]}}"
    """
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{offered}\n", "")


@pytest.mark.parametrize(
    ("line", "meant", "help_of"),
    [
        ("xce job", "jobs", "xce"),
        ("xceadmin config psh", "push", "xceadmin config"),
        ("xcesched --verbos", "--verbose", "xcesched"),
    ],
)
def test_a_typo_gets_a_suggestion_and_a_place_to_look(env, line, meant, help_of):
    done = run_command(*line.split(), env=env, check=False)
    assert done.returncode == 2 and done.stderr.startswith("error: ")
    assert meant in done.stderr.partition("Did you mean")[2] and f"`{help_of} --help`" in done.stderr


@every_program
def test_a_closed_pipe_is_quiet_and_is_no_negative_answer(env, name):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(program(name, "--help"), env=env, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")


INTERRUPT_AT_IMPORT = """
import signal, sys

def directly():
    signal.raise_signal(signal.SIGINT)

def in_a_finalizer():
    type("Doomed", (), dict(__del__=lambda self: directly()))()

def wrapped():
    try:
        directly()
    except KeyboardInterrupt as interrupt:
        raise ImportError("initialization failed") from interrupt

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, details: event == "import" and details[0] == "{module}" and {how}())
from xce.cli.launch import {name}
{name}()
"""


@pytest.mark.parametrize(
    ("line", "module", "how"),
    [
        *((f"{name} --version", "click", "directly") for name in PROGRAMS),
        ("xce jobs", "msgspec", "directly"),
        ("xce jobs", "msgspec", "in_a_finalizer"),
        ("xce jobs", "msgspec", "wrapped"),
    ],
)
def test_ctrl_c_at_the_start_is_quiet_and_stops_the_calling_script(env, line, module, how):
    name, *arguments = line.split()
    code = INTERRUPT_AT_IMPORT.format(name=name, module=module, how=how)
    done = subprocess.run([sys.executable, "-c", code, *arguments], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.strip()) == (-signal.SIGINT, "", "")
