"""`xce controller`: the daemon that keeps the cluster's jobs and hosts."""

import os

import click

from xce.cli.base import PATH
from xce.directory import ClusterDirectory
from xce.errors import InputError
from xce.text.units import SECOND_NS, parse_duration


@click.command()
@click.option(
    "--listen",
    metavar="[HOST][:PORT]",
    is_flag=False,
    flag_value=":",
    help="Serve other hosts too, over TLS. Alone, it means every address and the port in the credentials.",
)
@click.option(
    "--credentials", type=PATH, metavar="FILE", help="For --listen.  [default: XCE_DIR/controller.pem]"
)
@click.option(
    "--store",
    metavar="URL",
    envvar="XCE_STORE",
    help="A postgresql://USER@HOST/DATABASE that standbys share.  [default: SQLite, in XCE_DIR]",
)
@click.option(
    "--advertise", metavar="HOST:PORT", help="Where a standby sends peers while this is the primary."
)
@click.option(
    "--host-timeout",
    metavar="TIME",
    help="Take a host that is silent for this long as lost, with its jobs.  [default: never]",
)
@click.option(
    "--overdue-timeout",
    metavar="TIME",
    default="2m",
    show_default=True,
    help="How long a host must be silent before its jobs that are past their time limits are lost.",
)
@click.option("--shared-socket", is_flag=True, help="Let this machine's other users connect, as themselves.")
def controller(
    listen: str | None,
    credentials: str | None,
    store: str | None,
    advertise: str | None,
    host_timeout: str | None,
    overdue_timeout: str,
    shared_socket: bool,
) -> None:
    """Run the controller in the foreground.

    \b
    Examples:
      xce controller
      xce controller --listen
      xce controller --listen head2:7117 --store postgresql://xce@db/xce
    """
    from xce.controller.listeners import Listening
    from xce.controller.server import Options, serve
    from xce.controller.silence import Patience
    from xce.controller.store.database import open_url
    from xce.controller.store.sqlite import Sqlite

    directory = ClusterDirectory()
    if listen is None and (credentials or advertise):
        raise InputError("--credentials and --advertise are for serving other hosts; add --listen")
    patience = Patience(
        _seconds("--overdue-timeout", overdue_timeout),
        _seconds("--host-timeout", host_timeout) if host_timeout else 0,
    )
    listening = None
    if listen is not None:
        path = credentials or directory.file("controller.pem")
        if not os.path.exists(path):
            raise InputError(
                f"--listen needs the credentials {path}; make them with `xceadmin cert init HOST`"
            )
        listening = Listening.of(listen, path, advertise)
    database = open_url(store) if store else Sqlite(directory.database)
    serve(Options(directory, database, patience, shared_socket, listening))


def _seconds(option: str, text: str) -> float:
    if (seconds := parse_duration(text) / SECOND_NS) < 1:
        raise InputError(f"{option} must be at least 1s")
    return seconds
