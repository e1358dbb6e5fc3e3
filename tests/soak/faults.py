"""The faults: striking a daemon or the database, and healing it when its time is up."""

import signal
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from xce.errors import XceError

CONTROLLERS = ("controller", "standby")
SCHEDULERS = ("scheduler", "spare")
WORKERS = ("node1", "node2", "node3")
HOST_TIMEOUT_S = 6
# Long enough that the cluster gives up on the paused daemon, which then wakes among its successors.
LONG_PAUSE_S = {"primary": 8, "scheduler": 14, "worker": 19}
CUT_S = 2

KINDS = (
    *(f"{action} {target}" for target in ("primary", "scheduler", "worker") for action in ("kill", "pause")),
    "restart database",
    "cut lease",  # the primary serves on, unaware, while the standby takes over
)


class Faults:
    def __init__(self, cluster, postgres, relay, random):
        self.outages = []  # daemon, from_ns, until_ns
        self._cluster, self._postgres, self._relay, self._random = cluster, postgres, relay, random
        self._struck = {}  # by daemon: when to heal it, how, and when it was struck

    def strike(self, kind, long):
        """Inject one fault, and return a description of it."""
        action, target = kind.split()
        name = self._find(target)
        self._heal(name)
        began_ns, lasts_s = time.time_ns(), self._random.uniform(0, 1.5)
        if action == "restart":
            self._postgres.stop()
            heal = self._postgres.start
        elif action == "cut":
            heal, lasts_s = self._cut_lease(), lasts_s + CUT_S
        elif action == "kill":
            self._cluster.kill(name)
            heal = partial(self._cluster.restart, name)
        else:
            self._cluster.daemons[name].send_signal(signal.SIGSTOP)
            heal = partial(self._cluster.daemons[name].send_signal, signal.SIGCONT)
            lasts_s += LONG_PAUSE_S[target] if long else 0
        self._struck[name] = time.monotonic() + lasts_s, heal, began_ns
        return f"{kind} ({name}) for {lasts_s:.1f} s"

    def heal_due(self):
        """Heal the faults whose time is up, and say whether all are healed."""
        for name, (due, _, _) in list(self._struck.items()):
            if due <= time.monotonic():
                self._heal(name)
        return not self._struck

    def _heal(self, name):
        if name in self._struck:
            _, heal, began_ns = self._struck.pop(name)
            heal()
            # Until the worker has joined again, a job may still be sent to its former self.
            self.outages.append((name, began_ns, time.time_ns() + HOST_TIMEOUT_S * 10**9))

    def _cut_lease(self):
        self._heal("database")
        holders = self._postgres.execute(
            "SELECT client_port FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory'"
        )
        return self._relay.cut(holders[0][0] if holders else None)

    def _find(self, target):
        if target == "primary":
            return self._primary()
        if target == "scheduler":
            return max(SCHEDULERS, key=self._last_recorded)
        return self._random.choice(WORKERS) if target == "worker" else target

    def _primary(self):
        for number, name in enumerate(CONTROLLERS):
            if name not in self._struck:
                with closing(self._cluster.connect(patience_s=0)) as link:
                    link.route.addresses = [self._cluster.addresses[number]]
                    try:
                        link.welcome()
                    except XceError:
                        continue
                    return CONTROLLERS[self._cluster.addresses.index(link.route.address)]
        return self._random.choice(CONTROLLERS)  # between two primaries

    def _last_recorded(self, scheduler):
        files = Path(self._cluster.directory.recordings, scheduler).rglob("*.replay")
        return max((file.stat().st_mtime for file in files), default=0)
