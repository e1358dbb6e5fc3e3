"""A client's link to the primary: it dials, follows redirects, and repeats a request until it is answered.

It imports neither asyncio nor, for a local cluster, ssl. One link serves one thread.
"""

import os
import socket
import time
from contextlib import suppress
from typing import Final

from xce.directory import ClusterDirectory
from xce.errors import InputError, XceError
from xce.wire.framing import Decoder, WireError, encode, encode_request
from xce.wire.messages import Heartbeat, Message, Refusal, RevocationList, Welcome
from xce.wire.route import DIAL_TIMEOUT_S, RETRY_S, REVOKED, Disconnected, Route, split_address

PATIENCE_S: Final = 30.0
RESTART_S: Final = 3.0  # for a local controller that has crashed to be started again


class NoCluster(XceError):
    """Nothing listens in the cluster directory. Only a link that has never connected raises it."""


class BlockingLink:
    def __init__(self, route: Route, patience_s: float = PATIENCE_S) -> None:
        """`patience_s` is how long to keep trying while no controller serves."""
        self.route = route
        self.patience_s = patience_s
        self._socket: socket.socket | None = None
        self._decoder = Decoder()

    def request(self, message: Message) -> Message:
        """Return the reply. Raises a `Refusal`'s error, or `Disconnected` when patience runs out."""
        try:
            data = encode_request(message)
        except WireError as error:
            raise InputError(f"cannot send the request: {error}") from error
        reply = self._persist(data)
        if isinstance(reply, Refusal):
            raise reply.error()
        return reply

    def welcome(self) -> Welcome:
        """Connect if need be, and return how the controller greeted this peer."""
        self._persist(b"")
        assert self.route.welcome is not None
        return self.route.welcome

    def close(self) -> None:
        if self._socket is not None:
            with suppress(OSError):
                self._socket.close()
            self._socket = None

    def _persist(self, data: bytes) -> Message:
        failures, failing_since = 0, 0.0
        while True:
            began = time.monotonic()
            try:
                return self._attempt(data)
            except (Disconnected, NoCluster) as error:
                now, patience_s = time.monotonic(), self.patience_s
                # An attempt that outlasted the limit on silence was being served: a long wait, for example.
                if not failures or now - began > self.route.silence_s + 2 * DIAL_TIMEOUT_S:
                    failures, failing_since = 0, now
                failures += 1
                if isinstance(error, NoCluster):
                    crashed = isinstance(error.__cause__, ConnectionRefusedError)  # it left its socket behind
                    patience_s = min(patience_s, RESTART_S) if crashed else 0
                if failures >= len(self.route.addresses):  # each has had its try
                    if now - failing_since >= patience_s:
                        raise
                    time.sleep(RETRY_S)

    def _attempt(self, data: bytes) -> Message:
        route = self.route
        try:
            connection = self._socket or self._dial()
            return self._exchange(connection, data) if data else Heartbeat()
        except (OSError, WireError) as error:
            self.close()
            nobody_home = isinstance(error, FileNotFoundError | ConnectionRefusedError)
            if nobody_home and route.context is None and route.welcome is None:
                raise _no_cluster(route.directory) from error
            if isinstance(error, PermissionError):
                raise XceError(str(route.failed(error))) from error
            raise route.failed(error) from error
        except BaseException:  # whatever reply is on its way must not be taken for the next request's
            self.close()
            raise

    def _dial(self) -> socket.socket:
        route = self.route
        self._decoder = Decoder()
        if route.context is None:
            self._socket = socket.socket(socket.AF_UNIX)
            with route.directory.socket_address() as address:
                self._socket.connect(address)
            self._socket.settimeout(route.silence_s)
        else:
            self._socket = socket.create_connection(split_address(route.address), DIAL_TIMEOUT_S)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._socket = route.context.wrap_socket(self._socket, server_hostname=route.server_name)
            route.reached(self._socket.getpeercert())
            self._socket.settimeout(route.silence_s)
        route.greeted(self._exchange(self._socket, encode(route.hello)))
        return self._socket

    def _exchange(self, connection: socket.socket, data: bytes) -> Message:
        connection.sendall(data)
        while True:
            message = self._decoder.next_message()
            if message is None:
                received = connection.recv(1 << 18)
                if not received:
                    hint = "" if self.route.welcome else "; is it another version of XCE?"
                    raise ConnectionResetError(f"it closed the connection{hint}")
                self._decoder.buffer += received
            elif isinstance(message, RevocationList):
                if not self.route.still_trusts(message.pem):
                    raise self.route.failed(REVOKED)
            elif not isinstance(message, Heartbeat):
                return message


def _no_cluster(directory: ClusterDirectory) -> NoCluster:
    if os.path.exists(directory.file("controller.pem")):  # the head of a cluster of several machines
        start = "start it, as with `systemctl start xce-controller`"
        return NoCluster(f"no controller is running in {directory.path}; {start}")
    return NoCluster(f"no cluster is running in {directory.path}; start one with `xce up`")
