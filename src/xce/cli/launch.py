"""Where the programs begin. It imports nothing slow, so that Ctrl-C is quiet from the start.

An interrupt unwinds the command, which cleans up after itself. Python then ends the process by SIGINT,
and only that makes a shell leave the loop or script that ran it.
"""

import gc
import sys
from collections.abc import Callable
from importlib import import_module
from types import TracebackType


def xce() -> None:
    _launch(_run, "xce")


def xceadmin() -> None:
    _launch(_run, "xceadmin")


def xcesched() -> None:
    _launch(_run, "xcesched")


def stand_in(name: str) -> None:
    """The scripts that `xce slurm link` has written call this."""
    _launch(_run_stand_in, name)


def _launch(run: Callable[[str], None], name: str) -> None:
    sys.excepthook, sys.unraisablehook = _report, _report_unraisable
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    try:
        run(name)
    except Exception as error:
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):  # an import may wrap it
            raise KeyboardInterrupt from None
        raise
    finally:
        sys.unraisablehook = _report_unless_interrupt
        gc.freeze()  # so that exiting does not first search everything for garbage


def _run(name: str) -> None:
    from xce.cli.base import run
    from xce.errors import INTERRUPTED

    try:
        run(getattr(import_module(f"xce.cli.{name}"), name))
    except SystemExit as ending:
        if ending.code == INTERRUPTED:
            raise KeyboardInterrupt from None
        raise


def _run_stand_in(name: str) -> None:
    from xce.slurm.commands.program import run

    sys.exit(run(name, sys.argv[1:]))


def _report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    if not isinstance(error, KeyboardInterrupt):
        sys.__excepthook__(kind, error, traceback)


def _report_unraisable(event: "sys.UnraisableHookArgs") -> None:
    """Python drops an interrupt that lands in a finalizer, and each import runs one. Raise it again."""
    _report_unless_interrupt(event)
    if isinstance(event.exc_value, KeyboardInterrupt):
        sys.setprofile(_interrupt_next_call)  # a signal could arrive while this hook runs, and be dropped too


def _interrupt_next_call(_frame: object, event: str, _argument: object) -> None:
    if event in ("call", "c_call"):
        raise KeyboardInterrupt  # which also removes this function


def _report_unless_interrupt(event: "sys.UnraisableHookArgs") -> None:
    if not isinstance(event.exc_value, KeyboardInterrupt):
        sys.__unraisablehook__(event)
