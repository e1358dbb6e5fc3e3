"""`xceadmin cert`: the certificates that let hosts and users into a cluster."""

import os
from contextlib import closing
from datetime import UTC, datetime

import click

from xce.cli.base import PATH, json_option
from xce.directory import ClusterDirectory
from xce.errors import InputError, XceError
from xce.text.terminal import print_json, print_table, printable
from xce.text.units import counted
from xce.tls.authority import Authority, Issued
from xce.tls.credentials import load_credentials, parse_addresses
from xce.tls.identity import DEFAULT_DAYS, Role
from xce.tls.revocation import RevokedControllers
from xce.wire.administration import Revoke
from xce.wire.blocking import BlockingLink
from xce.wire.messages import CLIENT
from xce.wire.route import Route

_ROLES = click.Choice([role.value for role in Role], case_sensitive=False)
_NEXT_STEP = {
    Role.CONTROLLER: "On that machine, run: xce controller --listen --credentials {}",
    Role.SCHEDULER: "On that machine, run: xcesched --credentials {}",
    Role.WORKER: "Copy it to that host, and there run: xce worker --credentials {}",
    Role.ADMIN: "Its holder saves {} as ~/.local/state/xce/credentials.pem",
    Role.USER: "Its holder saves {} as ~/.local/state/xce/credentials.pem",
}


@click.group()
def cert() -> None:
    """Issue and revoke the cluster's certificates.

    \b
    Example:
      xceadmin cert init head.example.org
      xceadmin cert issue node1 --role worker
    """


@cert.command()
@click.argument("addresses", nargs=-1, required=True, metavar="HOST[:PORT]...")
def init(addresses: tuple[str, ...]) -> None:
    """Make the cluster's authority and a controller's credentials.

    The addresses are where peers will find the controllers. Run it again to change them in the files
    issued from then on; the authority stays the same.

    \b
    Example:
      xceadmin cert init head.example.org standby.example.org:7117
    """
    controllers = parse_addresses(" ".join(addresses))
    if not controllers:
        raise InputError("give the name or address at which other machines reach the controller")
    directory = ClusterDirectory()
    directory.create()
    authority = Authority.create(directory.authority, controllers)
    own = directory.file("controller.pem")
    if not os.path.exists(own):
        authority.issue("controller", Role.CONTROLLER, own)
    click.echo(printable(f"The authority is in {directory.authority}; back it up, and keep it secret."))
    click.echo(f"New credentials will lead to {', '.join(controllers)}.")


@cert.command()
@click.argument("name")
@click.option("--role", type=_ROLES, required=True)
@click.option("-o", "--output", type=PATH, metavar="FILE", help="Default: NAME.pem.")
@click.option(
    "--days",
    metavar="N",
    type=click.IntRange(1, 3650),
    default=DEFAULT_DAYS,
    show_default=True,
    help="How long it lasts.",
)
def issue(name: str, role: str, output: str | None, days: int) -> None:
    """Write the one file that a host or a user needs to join.

    NAME is a host's name for a worker, and a login for a user or an admin.

    \b
    Example:
      xceadmin cert issue ada --role user
    """
    output = output or f"{name}.pem"
    Authority(ClusterDirectory().authority).issue(name, Role(role), output, days)
    click.echo(printable(f"Wrote {output}. {_NEXT_STEP[Role(role)].format(os.path.basename(output))}"))


@cert.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the certificates that have been issued.

    \b
    Example:
      xceadmin cert list
    """
    issued = Authority(ClusterDirectory().authority).issued()
    if as_json:
        print_json(issued)
    else:
        rows = [(one.name, one.role, _state(one), one.expires.date(), one.serial[:12]) for one in issued]
        print_table(("NAME", "ROLE", "STATE", "EXPIRES", "SERIAL"), rows, cut=("NAME",))


@cert.command()
@click.argument("name")
@click.option("--role", type=_ROLES, help="Only those with this role.")
def revoke(name: str, role: str | None) -> None:
    """Shut out every certificate with this name, at once.

    To revoke just one, give its serial, as listed, in place of the name. The controller must be running.
    A controller's own certificate goes on a signed list, which controllers pass to every peer.

    \b
    Example:
      xceadmin cert revoke node1
    """
    authority = Authority(ClusterDirectory().authority)
    chosen = [
        one
        for one in authority.issued()
        if name in (one.name, one.serial, one.serial[:12]) and role in (None, one.role)
    ]
    if not chosen:
        raise InputError(f"no such certificate was issued to {name!r}; see `xceadmin cert list`")
    serials = tuple(one.serial for one in chosen)
    roles = {one.role for one in chosen}
    if Role.CONTROLLER in roles and len(roles) > 1:
        raise InputError(f"{name} is a controller's name too, so nothing was revoked; add --role")
    with closing(BlockingLink(Route(CLIENT))) as link:
        if Role.CONTROLLER in roles:
            _revoke_controllers(authority, chosen, link)
            return
        try:
            link.request(Revoke(serials))
        except XceError as error:
            raise XceError(f"nothing was revoked: {error}") from error
    _note_revoked(authority, chosen)


def _revoke_controllers(authority: Authority, chosen: list[Issued], link: BlockingLink) -> None:
    """The list is signed whatever happens, since the controller to be told may be the one that was stolen."""
    serials = tuple(one.serial for one in chosen)
    signed = authority.sign_list(serials)
    _note_revoked(authority, chosen)
    try:
        signed = authority.sign_list(serials, link.welcome().revocation_list)
        link.request(Revoke(serials, signed))
    except XceError as error:
        raise XceError(
            f"no controller has been told: {error}\nThe next one to start in this directory passes the list "
            "on. Otherwise run this again, or use `xceadmin cert import` to give each peer "
            f"{authority.list_path}"
        ) from error
    finally:
        kept = RevokedControllers.of(authority.pem, ClusterDirectory().path)
        kept.learn(signed)
        kept.save()
    click.echo("Connected peers have been sent the new list. The others get it when they meet a controller.")
    click.echo(printable(f"To give it to one by hand, use `xceadmin cert import` on {authority.list_path}"))
    if not any(one.role is Role.CONTROLLER and _state(one) == "valid" for one in authority.issued()):
        click.echo("No controller can serve now. Run: xceadmin cert issue NAME --role controller")


def _note_revoked(authority: Authority, chosen: list[Issued]) -> None:
    for one in chosen:
        authority.note_revoked(one)
        click.echo(f"Revoked {one.name} ({one.role}, {one.serial[:12]}).")


@cert.command("import")
@click.argument("file", type=PATH)
@click.option(
    "--credentials",
    type=PATH,
    metavar="FILE",
    envvar="XCE_CREDENTIALS",
    help="The peer's.  [default: XCE_DIR/credentials.pem]",
)
def import_(file: str, credentials: str | None) -> None:
    """Give this machine's peer the list of revoked controllers by hand.

    FILE is a copy of revoked.crl from the authority's folder. It is signed, so it may come by any way.

    \b
    Example:
      xceadmin cert import revoked.crl --credentials /etc/xce/worker.pem
    """
    revoked = load_credentials(credentials or ClusterDirectory().credentials).revoked
    pem = revoked.read(file)
    if not revoked.learn(pem) and revoked.signed(pem) != revoked.serials:
        raise XceError(f"{file} lacks a revocation that this peer knows of, so it was not taken")
    if not (path := revoked.save()):
        raise XceError(f"cannot write {' or '.join(revoked.paths)}; run this as a user who can")
    click.echo(printable(f"{path} lists {counted(len(revoked.serials), 'revoked controller')}."))
    click.echo("Restart any daemon that uses these credentials, since it may be connected to one.")


def _state(issued: Issued) -> str:
    if issued.revoked:
        return "revoked"
    return "expired" if issued.expires < datetime.now(UTC) else "valid"
