"""Where a controller listens: always on its directory's socket, and over TLS only if asked to."""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Final

from msgspec import Struct

from xce.directory import ClusterDirectory
from xce.errors import InputError, XceError
from xce.tls.credentials import Credentials, load_credentials, parse_addresses
from xce.wire.link import Link
from xce.wire.route import split_address

HANDSHAKE_TIMEOUT_S: Final = 10

_EVERY_ADDRESS: Final = ("", "0.0.0.0", "::")


class Listening(Struct, frozen=True):
    host: str
    port: int
    context: ssl.SSLContext
    advertised: str  # HOST:PORT
    credentials: Credentials

    @classmethod
    def of(cls, listen: str, credentials_path: str, advertise: str | None) -> "Listening":
        """Fill in what `[HOST][:PORT]` leaves out from the addresses in the credentials."""
        credentials = load_credentials(credentials_path)
        text = f":{listen}" if listen.isdigit() else listen.removesuffix(":")
        host, port = split_address(_one_address(text if text.partition(":")[0] else "_" + text))
        host = "" if host == "_" else host
        # This controller's own entry there. With none to advertise, peers simply try each address in turn.
        known = [split_address(address) for address in credentials.controllers]
        if host in _EVERY_ADDRESS:
            short_name = socket.gethostname().partition(".")[0]
            own = [entry for entry in known if entry[0].partition(".")[0] == short_name]
            name = own[0][0] if own else ""
        else:
            own, name = [entry for entry in known if entry[0] == host], host
        if ":" not in text.rpartition("]")[2] and known:
            port = (own or known)[0][1]
        if advertise is None:
            advertise = f"[{name}]:{port}" if ":" in name else name and f"{name}:{port}"
        context = credentials.server_context()
        credentials.check_not_revoked()
        return cls(host, port, context, advertise and _one_address(advertise), credentials)


def _one_address(text: str) -> str:
    addresses = parse_addresses(text)
    if len(addresses) != 1:
        raise InputError(f"{text[:60]!r} is not one address; write it as HOST:PORT")
    return addresses[0]


async def listen_on_tcp(listening: Listening, new_link: Callable[[], Link]) -> asyncio.Server:
    try:
        listener = await asyncio.get_running_loop().create_server(
            new_link,
            listening.host or None,
            listening.port,
            ssl=listening.context,
            ssl_handshake_timeout=HANDSHAKE_TIMEOUT_S,
            backlog=socket.SOMAXCONN,
        )
    except OSError as error:
        raise XceError(f"cannot listen on {listening.host}:{listening.port}: {error.strerror}") from error
    for each in listener.sockets:  # connections inherit it, so a client whose machine died is dropped
        each.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return listener


@asynccontextmanager
async def listen_locally(
    directory: ClusterDirectory, shared: bool, new_link: Callable[[], Link]
) -> AsyncIterator[None]:
    refusal = f"a controller is already running in {directory.path}; a standby needs an XCE_DIR of its own"
    with directory.alone("controller.sock.lock", refusal), socket.socket(socket.AF_UNIX) as unix:
        Path(directory.socket).unlink(missing_ok=True)
        with directory.socket_address() as address:
            unix.bind(address)
        os.chmod(directory.socket, 0o666 if shared else 0o600)  # before it listens
        if shared:  # others must pass through the directory; what is secret in it is private by its own mode
            os.chmod(directory.path, os.stat(directory.path).st_mode | 0o011)
        loop = asyncio.get_running_loop()
        listener = await loop.create_server(new_link, sock=unix, backlog=socket.SOMAXCONN)
        try:
            yield
        finally:
            listener.close()
            Path(directory.socket).unlink(missing_ok=True)
