"""What every command shares: loading only the command that is run, and errors without tracebacks."""

import gc
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NoReturn

import click

import xce
from xce.errors import XceError

HELP_OPTIONS = {"help_option_names": ["-h", "--help"]}

version_option = click.version_option(
    f"{xce.__version__} ({'compiled' if xce.compiled.in_use() else 'interpreted'})",
    message="%(prog)s %(version)s",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
plugin_option = click.option(
    "--plugin",
    "plugins",
    multiple=True,
    metavar="FILE.py",
    type=click.Path(exists=True, dir_okay=False),
    help="Load the pickers in this file. Repeatable.",
)


class LazyGroup(click.Group):
    """A group whose commands are given as `name: module`; the module holds a command of that name."""

    def __init__(self, *args: Any, modules: Mapping[str, str], **kwargs: Any) -> None:
        super().__init__(*args, context_settings=HELP_OPTIONS, **kwargs)
        self._modules = modules

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._modules:
            return None
        command: click.Command = getattr(import_module(f"xce.cli.{self._modules[cmd_name]}"), cmd_name)
        return command


def run(command: click.Command) -> NoReturn:
    """Run a program's top command, and turn what users can cause into a message and an exit status."""
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    try:
        command.main()
    except XceError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 2)
    finally:
        gc.freeze()  # so that exiting does not first search everything for garbage


def warn(message: str) -> None:
    click.echo(f"warning: {printable(message)}", err=True)


def printable(text: str) -> str:
    """Return text with its control characters, other than newlines, spelled out so no terminal obeys them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"error: {printable(message)}", err=True)
    sys.exit(status)
