"""What every command shares: loading only the command that is run, and errors without tracebacks."""

import re
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NoReturn

import click

import xce
from xce.errors import INTERRUPTED, READER_LEFT, XceError
from xce.text.terminal import printable

HELP_OPTIONS = {"help_option_names": ["-h", "--help"]}
PATH = click.Path(readable=False)  # the shell completes it, and whoever opens it checks it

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


class Bounded(click.types.IntParamType):
    """A whole number in a range that is too wide to be worth showing in the help."""

    def __init__(self, least: int, most: int) -> None:
        self._range = click.IntRange(least, most)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if isinstance(value, str) and not re.fullmatch(r"\s*[-+]?[0-9]+\s*", value):  # Python takes 1_3 too
            self.fail(f"{value[:40]!r} is not a valid integer.", param, ctx)
        return int(self._range.convert(super().convert(value, param, ctx), param, ctx))


class LazyGroup(click.Group):
    """A group whose commands are given as `name: module`; the module holds a command of that name."""

    def __init__(self, name: str, modules: Mapping[str, str], **kwargs: Any) -> None:
        stand_ins = [click.Command(word) for word in modules]  # for click to suggest after a typo
        super().__init__(name, stand_ins, context_settings=HELP_OPTIONS, **kwargs)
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
    stdout = sys.stdout
    try:
        sys.exit(command.main(prog_name=command.name, standalone_mode=False) or 0)
    except SystemExit as ending:  # after a broken pipe, click swaps in a muted stream and exits with 1
        sys.exit(ending.code if sys.stdout is stdout else READER_LEFT)
    except click.Abort as abort:
        if isinstance(abort.__cause__, EOFError):
            _fail(f"the input ended too soon: {abort.__cause__}", 2)
        sys.exit(INTERRUPTED)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        hint = f"\nSee `{error.ctx.command_path} --help`." if error.ctx else ""
        _fail(error.format_message() + hint, error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except XceError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 2)


def warn(message: str) -> None:
    click.echo(f"warning: {printable(message)}", err=True)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"error: {printable(message)}", err=True)
    sys.exit(status)
