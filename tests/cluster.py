"""A cluster of real processes, for every live test.

    with LiveCluster(tmp_path).start(slots=2) as cluster:
        job = cluster.submit("sh", "-c", "exit 3")
        assert cluster.wait(job).exit_code == 3

Each daemon is a child of the test, by name ("controller", "scheduler", "node1", ...), and none restarts
by itself. Leaving the block kills them and whatever their jobs left. With `tls=True` every peer comes in
over loopback with a certificate of its own, and with `relayed=True` each worker does so through `relays`.
`prelude` is Python that every daemon and command runs first, to shorten a timeout or to bend its clock.
"""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.relay import Relay
from tests.waiting import wait_until
from xce.config.cluster import parse_cluster
from xce.core.model.specs import JobRequest
from xce.directory import ClusterDirectory
from xce.keeper import processes
from xce.local.state import Process
from xce.local.supervisor import program
from xce.tls.identity import Role, login_name
from xce.wire.administration import PushConfig
from xce.wire.blocking import BlockingLink, NoCluster
from xce.wire.messages import CLIENT, Launch
from xce.wire.requests import Control, GetStatus, ListHosts, ListJobs, Submit, Wait
from xce.wire.route import Disconnected, Route

TIMEOUT_S = 60


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def clean_environment(directory):
    """Return an environment in which this installation's commands find only the cluster in `directory`."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("XCE_", "CUDA_"))}
    return kept | {"XCE_DIR": str(directory), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def with_prelude(argv, prelude):
    python, safe_path, option, code, *arguments = program(*map(str, argv))
    return [python, safe_path, option, f"{prelude}\n{code}", *arguments]


def mounting(script, *arguments):
    """Return a prefix that runs a command with mounts of its own, which this shell script makes first."""
    prefix = ("unshare", "--map-current-user", "--keep-caps", "--mount", "sh", "-ec")
    if subprocess.run([*prefix, script, *arguments]).returncode:
        pytest.skip("needs a mount namespace")
    return (*prefix, f'{script}; shift {len(arguments) - 1}; exec "$@"', *arguments)


def run_command(*argv, env, cwd=None, check=True, prelude="", **options):
    """Run `xce`, `xceadmin` or `xcesched` to its end, and return the `CompletedProcess`."""
    done = subprocess.run(
        with_prelude(argv, prelude), env=env, cwd=cwd, capture_output=True, text=True, timeout=120, **options
    )
    assert not check or done.returncode == 0, f"{argv} exited {done.returncode}:\n{done.stdout}{done.stderr}"
    return done


def is_alive(pid):
    return Process.of(int(pid)).alive()


def fake_gpus(folder, count):
    """Put an `nvidia-smi` in `folder` that lists this many GPUs, and return their UUIDs."""
    uuids = [f"GPU-{index:08}-1111-2222-3333-444444444444" for index in range(count)]
    rows = "".join(
        f"echo {index}, {uuid}, NVIDIA H100 80GB HBM3, 81559\n" for index, uuid in enumerate(uuids)
    )
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{rows}")
    (folder / "nvidia-smi").chmod(0o755)
    return uuids


def submit_message(launch, **fields):
    asked = {name: fields.pop(name) for name in JobRequest.__struct_fields__ if name in fields}
    return Submit(os.urandom(16), launch, JobRequest(**asked), **fields)


class LiveCluster:
    def __init__(self, folder, tls=False, controllers=1, relayed=False, prelude=""):
        self.folder = Path(folder)  # where commands and jobs run
        self.directory = ClusterDirectory(self.folder / "cluster")
        self.directory.create()
        self.env = clean_environment(self.directory.path)
        self.daemons = {}
        self._launches = {}
        self._links = []
        self.prelude = prelude
        self.relays = {} if relayed else None  # by host: one to each controller
        self._relaying = ExitStack()
        self.authority = None
        if tls or relayed:
            from xce.tls.authority import Authority

            self.addresses = [f"127.0.0.1:{free_port()}" for _ in range(controllers)]
            self.authority = Authority.create(self.directory.authority, self.addresses)
            self.env["XCE_CREDENTIALS"] = self.credentials(login_name(os.geteuid()), Role.ADMIN)
        self.link = self.connect()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        for link in self._links:
            link.close()
        for name in self.daemons:
            self.kill(name)
        for name, (argv, *_) in self._launches.items():
            if argv[:2] == ("xce", "worker"):
                self.crash_host(name)
        self._relaying.close()

    def crash_host(self, name):
        """Kill a host's worker, keepers and jobs, as a power cut would."""
        self.kill(name)
        tags = processes.tags_for(self.directory.path, name)
        processes.send_signal(self.keepers(name), signal.SIGKILL)
        processes.clear_leftovers(tags, grace_s=0)

    def keepers(self, name):
        return processes.keepers(processes.tags_for(self.directory.path, name))

    def start(self, slots=2, workers=1, config=None, scheduler_args=(), worker_args=(), controller_args=()):
        """Start a controller, a scheduler and `node1` and so on, push a TOML config, and wait until ready."""
        try:
            self.start_controller(*controller_args)
            self.start_scheduler(*scheduler_args)
            for number in range(1, workers + 1):
                self.start_worker(f"node{number}", f"--slots={slots}", *worker_args)
            self.wait_ready(workers)
            if config is not None:
                self.push_config(config)
        except BaseException:
            self.close()
            raise
        return self

    def start_controller(self, *args, name="controller", number=0, prefix=()):
        """A controller after the first (`number`) has a directory of its own."""
        if self.authority:
            address = self.addresses[number]
            args += ("--listen", address, "--credentials", self.credentials(name, Role.CONTROLLER))
        if self.relays is not None:
            args += ("--advertise=",)  # a redirect would lead around the relays
        env = {"XCE_DIR": str(self.folder / name)} if number else {}
        self._start(name, ("xce", "controller", *args), env, prefix)

    def start_scheduler(self, *args, name="scheduler", env=None):
        self._start(name, ("xcesched", *args, *self._joining(name, Role.SCHEDULER)), env)

    def start_worker(self, name, *args, env=None, prefix=(), gpus=("--gpus=none",)):
        if self.relays is not None and name not in self.relays:
            self._relay(name)
        defaults = ("--name", name, *gpus, "--grace=0.5s", *self._joining(name, Role.WORKER))
        self._start(name, ("xce", "worker", *defaults, *args), env, prefix)

    def kill(self, name, number=signal.SIGKILL):
        """Signal a daemon and wait for it to end. To signal only, use `daemons[name].send_signal`."""
        self.daemons[name].send_signal(number)
        return self.daemons[name].wait(TIMEOUT_S)

    def restart(self, name):
        """Kill a daemon if it is alive, and start it as before."""
        self.kill(name)
        self._start(name, *self._launches[name])

    def cut_off(self, *hosts):
        for host in hosts:
            for relay in self.relays[host]:
                relay.pause()

    def reconnect(self, *hosts):
        for host in hosts:
            for relay in self.relays[host]:
                relay.resume()

    def log(self, name):
        return Path(self.directory.log(name)).read_text(errors="replace")

    def wait_ready(self, hosts=1):
        def ready():
            for name, daemon in self.daemons.items():
                assert (daemon.poll() or 0) <= 0, f"the {name} has failed:\n{self.log(name)}"
            with closing(self.connect(patience_s=0)) as link:
                try:
                    status = link.request(GetStatus())
                except (NoCluster, Disconnected):
                    return False
            return status.scheduler_connected and status.open_hosts >= hosts

        wait_until(ready, TIMEOUT_S)

    def credentials(self, name, role):
        """Return the path of a peer's credentials, issuing them the first time."""
        path = self.directory.file(f"{role}-{name}.pem")
        if not os.path.exists(path):
            self.authority.issue(name, role, path)
        return path

    def connect(self, user=None, patience_s=TIMEOUT_S):
        """Return a `BlockingLink`: the admin's, or over TLS that of an ordinary `user`."""
        credentials = self.credentials(user, Role.USER) if user else self.env.get("XCE_CREDENTIALS")
        self._links.append(BlockingLink(Route(CLIENT, self.directory, credentials), patience_s))
        return self._links[-1]

    def run(self, *argv, env=None, **options):
        """Run a command, as in `cluster.run("xce", "jobs", "--json").stdout`. `check=False` lets it fail."""
        return run_command(
            *argv, env=self.env | (env or {}), cwd=self.folder, prelude=self.prelude, **options
        )

    def says(self, *argv):
        """Return what a command prints, uncut and on one line."""
        return " ".join(self.run(*argv, env={"COLUMNS": "500"}).stdout.split())

    def request(self, message):
        return self.link.request(message)

    def push_config(self, toml):
        self.request(PushConfig(parse_cluster(toml, "test").config))

    def submit(self, *argv, env=None, cwd=None, output="", script="", link=None, **fields):
        """Submit a command with any fields of `Submit`, `JobRequest` or `Launch`, and return its id."""
        entries = (f"{name}={value}" for name, value in ({"PATH": self.env["PATH"]} | (env or {})).items())
        launch = Launch(
            tuple(map(os.fsencode, argv)),
            os.fsencode(cwd or self.folder),
            os.fsencode("\0".join(entries)),
            script.encode(),
            os.fsencode(output),
            limits=fields.pop("limits", {}),
            **{name: os.fsencode(fields.pop(name, "")) for name in ("error", "notify")},
        )
        return (link or self.link).request(submit_message(launch, **fields)).id

    def cancel(self, *ids):
        self.request(Control("cancel", ids))

    def job(self, job_id):
        """Return a job's `JobInfo`; for an array, its first task's."""
        return self.request(ListJobs((job_id,))).jobs[0]

    def hosts(self):
        return {host.spec.name: host for host in self.request(ListHosts()).hosts}

    def wait(self, *ids):
        """Wait for these jobs to end, and return the first one's `JobInfo`."""
        counts = self.request(Wait(ids, TIMEOUT_S * 10**9)).counts
        assert not counts.get("pending") and not counts.get("running"), f"{ids} have not ended: {counts}"
        return self.job(ids[0])

    def wait_state(self, job_id, state):
        wait_until(lambda: self.job(job_id).state == state, TIMEOUT_S)
        return self.job(job_id)

    def wait_host(self, name, state):
        wait_until(lambda: self.hosts()[name].state == state, TIMEOUT_S)
        return self.hosts()[name]

    def start_waiting(self, file="go", then="true", **fields):
        """Submit a job that prints its pid and waits for a file. Return its id and pid once it runs."""
        job = self.submit("sh", "-c", f"echo $$; until [ -e {file} ]; do sleep 0.02; done; {then}", **fields)
        return job, int(wait_until(lambda: self.output(job), TIMEOUT_S))

    def output(self, job_id):
        """Return what a job has written so far."""
        path = Path(os.fsdecode(self.job(job_id).output))
        return path.read_text() if path.exists() else ""

    def _joining(self, name, role):
        return ("--credentials", self.credentials(name, role)) if self.authority else ()

    def _relay(self, host):
        ports = (int(address.rpartition(":")[2]) for address in self.addresses)
        relays = self.relays[host] = [self._relaying.enter_context(Relay(port)) for port in ports]
        file = Path(self.credentials(host, Role.WORKER))
        addresses = ", ".join(f"127.0.0.1:{relay.port}" for relay in relays)
        file.write_text(re.sub("controllers: .*", f"controllers: {addresses}", file.read_text()))

    def _start(self, name, argv, env, prefix=()):
        self._launches[name] = argv, env, prefix
        with open(self.directory.log(name), "ab") as log:
            self.daemons[name] = subprocess.Popen(
                [*prefix, *with_prelude(argv, self.prelude)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=self.env | (env or {}),
                start_new_session=True,
            )
