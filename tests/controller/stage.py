"""A real controller in a thread, among peers that a test plays by hand.

Playing the scheduler and the workers lets a test lose any race on purpose.
"""

import asyncio
import socket
import threading
from contextlib import closing, suppress

import uvloop

from tests.cluster import submit_message
from tests.waiting import wait_until
from xce.controller.server import Options, Server
from xce.controller.silence import Patience
from xce.controller.store.database import open_url
from xce.controller.store.sqlite import Sqlite
from xce.core.model.decisions import Dispatch
from xce.core.model.specs import HostGrant, HostSpec, JobState
from xce.directory import ClusterDirectory
from xce.wire import queries, requests, scheduling, working
from xce.wire.blocking import BlockingLink
from xce.wire.framing import Decoder, encode
from xce.wire.messages import CLIENT, SCHEDULER, WORKER, Heartbeat, Launch, Refusal, Welcome
from xce.wire.route import Route, split_address

LAUNCH = Launch((b"echo", b"a b"), b"/work", b"SECRET=hunter2")


def open_database(location):
    return open_url(location) if "://" in location else Sqlite(location)


class Puppet:
    """One end of a connection."""

    def __init__(self, route, greet=True):
        if route.context is None:
            self.socket = socket.socket(socket.AF_UNIX)
            with route.directory.socket_address() as address:
                self.socket.connect(address)
        else:
            plain = socket.create_connection(split_address(route.address))
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.socket = route.context.wrap_socket(plain, server_hostname=route.server_name)
        self.socket.settimeout(30)
        self.decoder = Decoder()
        if greet:
            self.send(route.hello)
            self.greeting = self.receive()

    def send(self, *messages):
        self.socket.sendall(b"".join(map(encode, messages)))

    def receive(self):
        """Return the next message, or None once the controller has hung up."""
        while True:
            message = self.decoder.next_message()
            if message is None:
                data = b""
                with suppress(ConnectionError):
                    data = self.socket.recv(1 << 16)
                if not data:
                    return None
                self.decoder.buffer += data
            elif isinstance(message, Heartbeat):
                with suppress(OSError):
                    self.send(message)
            else:
                return message

    def expect(self, kind):
        message = self.receive()
        assert isinstance(message, kind), message
        return message

    def close(self):
        self.socket.close()


class Scheduler(Puppet):
    """Until `ready` is called it is asked no questions, so requests do not wait for it."""

    def catch_up(self):
        self.pickers = self.expect(scheduling.Resync).pickers
        self.seen, self.events = 0, []
        while not isinstance(message := self.receive(), scheduling.CaughtUp):
            self._take(message)
        self.history, self.events = self.events, []
        return self

    def _take(self, message):
        assert isinstance(message, scheduling.Events), message
        self.seen = message.sequence
        self.events += message.unpacked()

    def until(self, kind, **fields):
        """Read up to the next such event, and return it."""
        while True:
            while self.events:
                event = self.events.pop(0)
                if isinstance(event, kind) and all(getattr(event, k) == v for k, v in fields.items()):
                    return event
            self._take(self.receive())

    def question(self):
        while not isinstance(message := self.receive(), queries.Query):
            self._take(message)
        return message

    def decide(self, *decisions):
        self.send(scheduling.Decisions(self.seen, decisions))

    def dispatch(self, job_id, *shares, attempt=1):
        self.decide(Dispatch(job_id, attempt, 0, shares or (HostGrant("a", 1),)))


class Worker(Puppet):
    def started(self):
        """Return the attempts in the next message, which must be a Start."""
        return [(task.job_id, task.attempt) for task in self.expect(working.Start).tasks]

    def end(self, job_id, state=JobState.DONE, attempt=1, exit_code=0):
        self.send(working.Ended((working.Result(job_id, attempt, state, exit_code),)))
        assert self.expect(working.Acknowledge).attempts == ((job_id, attempt),)

    def hears_nothing(self):
        """Messages keep their order, so the answer to a report about no job must come next."""
        self.end(1 << 40)


class Stage:
    def __init__(self, folder, store=None, listening=None, **patience):
        self.directory = ClusterDirectory(folder)
        self.directory.create()
        self.store = store or self.directory.database
        self.options = {"listening": listening, "patience": Patience(**patience)}
        self._thread = None
        self._peers = []
        self.link = self.client()

    def start(self, primary=True):
        self.server = Server(Options(self.directory, open_database(self.store), **self.options))
        self._loop = uvloop.new_event_loop()
        self._task = self._loop.create_task(self.server.run())
        self._thread = threading.Thread(target=self._run)
        self._thread.start()
        wait_until(lambda: self._task.done() or (self.server.primary if primary else self._listens()))
        assert not self._task.done(), self._task.exception()
        return self

    def _listens(self):
        with suppress(OSError), closing(Puppet(Route(CLIENT, self.directory))) as peer:
            return "standby" in getattr(peer.greeting, "cause", "")

    def _run(self):
        self._loop.run_until_complete(asyncio.wait([self._task]))
        self._loop.run_until_complete(asyncio.sleep(0.01))
        self._loop.close()

    def stop(self):
        if self._thread is not None:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._task.cancel)
            self._thread.join()
            self._thread = None
        for peer in self._peers:
            peer.close()

    def restart(self):
        self.stop()
        self.start()

    @property
    def cluster(self):
        return self.server.primary.cluster

    def keep(self, peer):
        self._peers.append(peer)
        return peer

    def client(self, credentials=None, patience_s=30):
        return self.keep(BlockingLink(Route(CLIENT, self.directory, credentials), patience_s))

    def puppet(self, kind=CLIENT, credentials=None, greet=True):
        return self.keep(Puppet(Route(kind, self.directory, credentials), greet))

    def scheduler(self, credentials=None, spare=False):
        scheduler = self.keep(Scheduler(Route(SCHEDULER, self.directory, credentials)))
        return scheduler if spare else scheduler.catch_up()

    def ready(self, scheduler):
        scheduler.send(scheduling.CaughtUp())
        wait_until(lambda: self.cluster.feed.ready)

    def worker(self, name="a", incarnation="first", attempts=(), slots=2, credentials=None, **resources):
        worker = self.keep(Worker(Route(WORKER, self.directory, credentials)))
        assert isinstance(worker.greeting, Welcome), worker.greeting
        before = self._worker_of(name)
        worker.send(working.Join(HostSpec(name, slots, resources), incarnation, tuple(attempts)))
        wait_until(lambda: self._worker_of(name) not in (None, before))
        return worker

    def _worker_of(self, name):
        return getattr(self.cluster.hosts.by_name.get(name), "worker", None)

    def request(self, message):
        return self.link.request(message)

    def submit(self, link=None, launch=LAUNCH, **fields):
        return (link or self.link).request(submit_message(launch, **fields)).id

    def control(self, action, *ids):
        return self.request(requests.Control(action, ids))

    def jobs(self, *ids, **fields):
        return self.request(requests.ListJobs(ids, **fields)).jobs

    def job(self, job_id):
        [job] = self.jobs(job_id)
        return job

    def host(self, name="a"):
        return {host.spec.name: host for host in self.request(requests.ListHosts()).hosts}[name]

    def run(self, scheduler, worker, *shares, **fields):
        """Submit a job and see it sent to its worker."""
        job_id = self.submit(**fields)
        self.begin(scheduler, worker, job_id, *shares)
        return job_id

    def begin(self, scheduler, worker, job_id, *shares, attempt=1):
        self.catch_events(scheduler)
        scheduler.dispatch(job_id, *shares, attempt=attempt)
        assert worker.started() == [(job_id, attempt)]

    def catch_events(self, scheduler):
        """Have the scheduler read all that it has been sent."""
        self.request(requests.GetStatus())
        while scheduler.seen < self.cluster.feed._sequence:
            scheduler._take(scheduler.receive())


def refusal(peer):
    """Return the words with which the controller drops a peer."""
    while not isinstance(message := peer.receive(), Refusal):
        assert message is not None, "dropped with no refusal"
    assert peer.receive() is None
    return message.message
