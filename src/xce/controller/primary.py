"""Serving peers for one term. A reply leaves only when all that it reports is committed."""

from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final

from xce.controller import administering, changing, listing, purging, usage
from xce.controller.cluster import Cluster
from xce.controller.gates import watch_gates
from xce.controller.peers import Peer
from xce.controller.schedulers import Schedulers
from xce.controller.silence import Patience
from xce.controller.steps import Steps
from xce.controller.store.connection import StoreError, StoreFull
from xce.controller.submitting import Submitting
from xce.controller.workers import Workers
from xce.errors import XceError
from xce.tls.identity import Role
from xce.wire import administration, requests, working
from xce.wire.framing import MAX_MESSAGE_BYTES, MAX_REQUEST_BYTES
from xce.wire.messages import Message, Refusal, Welcome

MAX_CONNECTIONS_A_NAME: Final = 1_024

_Handlers = dict[type[Message], Callable[..., Awaitable[Message]]]  # of the cluster, the peer and a request

# What the store alone can answer, even when its disk is full.
_READS: Final[_Handlers] = {
    requests.ListJobs: listing.list_jobs,
    requests.Wait: listing.wait,
    requests.ReadLog: listing.read_log,
    requests.ListHosts: listing.list_hosts,
    requests.ListQueues: listing.list_queues,
    administration.GetUsage: usage.get_usage,
}


class Primary:
    def __init__(self, cluster: Cluster, patience: Patience) -> None:
        self.cluster = cluster
        steps = Steps(cluster)
        submitting = Submitting(cluster, steps)
        self._workers = Workers(cluster, patience, steps)
        self._schedulers = Schedulers(cluster)
        self._connections: Counter[tuple[str, Role]] = Counter()
        self._for_users: _Handlers = _READS | {
            requests.Submit: lambda _, peer, request: submitting.submit(peer, request),
            working.Attach: lambda _, peer, request: steps.serve(peer, request),
            requests.Control: changing.control,
            requests.Modify: changing.modify,
            requests.Requeue: changing.requeue,
            requests.GetStory: listing.get_story,
            requests.ListFactors: listing.list_factors,
            requests.Why: listing.why,
            requests.ReadScript: listing.read_script,
            requests.GetStatus: listing.get_status,
            administration.ListShares: usage.list_shares,
        }
        self._for_admins: _Handlers = self._for_users | {
            administration.PushConfig: administering.push_config,
            administration.Reserve: administering.reserve,
            administration.Unreserve: administering.unreserve,
            administration.SetHost: partial(administering.set_host, self._workers.silence),
            administration.GetMetrics: administering.get_metrics,
            administration.Record: administering.record,
            administration.Revoke: lambda _, peer, request: cluster.revocations.revoke(peer, request),
            administration.Purge: purging.purge,
        }
        for submission in cluster.jobs.submissions.values():
            watch_gates(cluster, submission)
        cluster.in_background(cluster.timekeeper.follow_time_of_day(cluster.follow_step))
        cluster.in_background(purging.expire_launches(cluster))

    async def serve(self, peer: Peer) -> None:
        """Serve a peer until it goes. An `XceError` is a refusal of the peer itself."""
        cluster, role = self.cluster, peer.identity.role
        is_client = role in (Role.USER, Role.ADMIN)
        cluster.revocations.check(peer)
        if self._connections[peer.name, role] >= MAX_CONNECTIONS_A_NAME:
            raise XceError(
                f"{peer.name} is at the limit of {MAX_CONNECTIONS_A_NAME:,} connections; close some"
            )
        self._connections[peer.name, role] += 1
        cluster.peers.add(peer)
        try:
            if not is_client:
                await cluster.journal.confirm_lead()
            peer.link.decoder.limit_bytes = MAX_REQUEST_BYTES if is_client else MAX_MESSAGE_BYTES
            term, revoked = cluster.journal.term, cluster.revocations.signed_list
            peer.link.send(Welcome(term.cluster, term.epoch, peer.name, peer.is_admin, revoked))
            if is_client:
                await self._serve_client(peer)
            else:
                await (self._workers if role is Role.WORKER else self._schedulers).serve(peer)
        finally:
            self._connections[peer.name, role] -= 1
            cluster.peers.remove(peer)

    def _handle(self, peer: Peer, request: Message) -> Awaitable[Message]:
        kind = type(request)
        if kind not in self._for_admins:
            raise peer.may_not_send(request)
        if kind not in self._for_users and not peer.is_admin:
            raise XceError(f"only an admin may do that, and {peer.name} has the role {peer.identity.role}")
        # A submission may be the repeat of one that was committed.
        if self.cluster.unwritable and kind not in (*_READS, requests.Submit):
            raise XceError(self.cluster.unwritable)
        return self._for_admins[kind](self.cluster, peer, request)

    async def _serve_client(self, peer: Peer) -> None:
        link = peer.link
        while True:
            link.heartbeats = False  # an idle client is not reading
            request = await link.receive()
            link.heartbeats = True
            self.cluster.revocations.check(peer)
            if isinstance(request, working.Frame | working.Detach):  # it crossed the end of its job
                continue
            try:
                reply = await self._handle(peer, request)
                if not isinstance(request, requests.Submit):  # which has waited already
                    await self.cluster.journal.committed()
                link.send(reply)
            except StoreError as error:
                # After any other failure the commit may have happened, so the client must ask again.
                if isinstance(error, StoreFull) and type(request) not in _READS:
                    link.send(Refusal.of(error))
                raise
            except XceError as error:
                link.send(Refusal.of(error))
            await link.drain()
