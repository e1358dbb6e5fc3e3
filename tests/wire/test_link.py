import asyncio
import socket

import pytest

from xce.directory import ClusterDirectory
from xce.wire.blocking import BlockingLink, NoCluster
from xce.wire.link import Link
from xce.wire.messages import CLIENT, Done, Welcome
from xce.wire.requests import GetStatus, LogChunk
from xce.wire.route import Disconnected, Route


async def linked():
    loop = asyncio.get_running_loop()
    return [(await loop.create_connection(Link, sock=end))[1] for end in socket.socketpair()]


def test_what_was_sent_before_a_close_still_arrives():
    async def story():
        near, far = await linked()
        sent = [LogChunk(b"x" * 3_000_000), Done()]  # more than is read ahead
        for message in sent:
            near.send(message)
        near.close()
        assert [await far.receive(), await far.receive()] == sent
        with pytest.raises(Disconnected):
            await far.receive()
        far.close()

    asyncio.run(story())


def test_a_silent_peer_is_dropped():
    async def story():
        near, far = await linked()
        near.silence_limit_s, far.heartbeats = 1, False
        with pytest.raises(Disconnected, match="silent"):
            await near.receive()
        far.close()

    asyncio.run(story())


def test_a_peer_that_does_not_read_is_dropped_before_memory_runs_out():
    async def story():
        near, far = await linked()
        near.unsent_limit_bytes = 1_000_000
        for _ in range(10):
            near.send(LogChunk(b"x" * 500_000))
            near.flush()
        assert "does not read" in near.ended
        far.close()

    asyncio.run(story())


def test_a_peer_never_goes_back_to_an_earlier_primary_or_over_to_another_store(tmp_path):
    route = Route(CLIENT, ClusterDirectory(tmp_path))
    route.greeted(Welcome("lab", 5, "ada", False))
    with pytest.raises(Disconnected, match="no longer the primary"):
        route.greeted(Welcome("lab", 4, "ada", False))
    with pytest.raises(Disconnected, match="another store"):
        route.greeted(Welcome("a standby started without --store", 9, "ada", False))
    assert route.greeted(Welcome("lab", 6, "ada", False)).epoch == 6


def test_with_no_cluster_a_client_is_told_how_to_start_one(tmp_path):
    with pytest.raises(NoCluster, match="xce up"):
        BlockingLink(Route(CLIENT, ClusterDirectory(tmp_path))).request(GetStatus())
    (tmp_path / "controller.pem").touch()
    with pytest.raises(NoCluster, match="systemctl start xce-controller"):
        BlockingLink(Route(CLIENT, ClusterDirectory(tmp_path))).request(GetStatus())
