"""srun's end of a step: the variables, output and exit status that Slurm's tasks have.

Every file is written here, by srun, and not on the tasks' hosts.
"""

import asyncio
import errno
import os
import re
import signal
from collections.abc import Callable, Iterator
from itertools import groupby

from msgspec.structs import replace

from xce.client.steps import QUIET_S, Plan, Step
from xce.core.model.specs import HostGrant
from xce.slurm import variables
from xce.slurm.commands import amounts
from xce.slurm.commands.foreground import Foreground
from xce.slurm.commands.job_options import GPUS
from xce.slurm.commands.layout import ranges
from xce.slurm.commands.pmi import Pmi
from xce.slurm.commands.program import Failure
from xce.slurm.commands.resources import UNAVAILABLE
from xce.tasks import StepInfo, StepNeeds, place_step
from xce.text.hosts import host_list
from xce.text.terminal import printable
from xce.wire import steps
from xce.wire.route import Route
from xce.wire.steps import SOCKET, Data, Rank
from xce.wire.working import Placed

_GATHER_S = 0.2  # for the ends of a host's tasks to be told in one line


class SlurmStep(Step):
    def __init__(
        self,
        route: Route,
        plan: Plan,
        front: Foreground,
        env: dict[str, str],
        names: dict[str, int | str],
        commands: list[list[str]],
    ) -> None:
        """`names` is what the job gives to file name patterns. `commands`, if any, has each task's own."""
        super().__init__(route, plan, front.on_wait)
        self._on_start, self._options, self._env = front.on_start, front.options, env
        self._names, self._commands = names, commands
        self.info: StepInfo | None = None
        self._is_queued = self._is_ending = False
        self._files: dict[tuple[int, int], int | None] = {}  # by rank and stream; None drops it
        self._opened: dict[str, int] = {}  # by path
        self._unreported: list[tuple[str, str, int]] = []  # host, how, and rank
        self._pmi: Pmi | None = None
        self._mid_line: set[tuple[int, int]] = set()

    def _lay_out(self, placed: Placed) -> dict[str, list[Rank]] | None:
        needs, options = self._plan.needs, self._options
        assert needs is not None
        if (info := placed.step) is None:
            self._wait_for_room(needs, placed)
            return None
        self.info = info
        self._on_start()
        if self._is_queued and "quiet" not in options:
            self._say(f"srun: Step created for job {self._plan.job_id}")
        numbers, common = _numbered(info, options.get("distribution", "")), self._variables(placed, info)
        if options.get("mpi", "pmi2" if sum(info.tasks) > 1 and not self._plan.terminal else "") == "pmi2":
            common |= self._serve_pmi(info, numbers)
        whole, layout = {share.host: share for share in placed.shares}, {}
        names = self._names | {"J": f"{self._plan.job_id}.{info.number}"} | {"s": info.number}
        for node, (share, ranks) in enumerate(zip(info.shares, numbers, strict=True)):
            here = common | variables.named(NODEID=node, GTIDS=",".join(map(str, ranks)))
            layout[share.host] = list(self._ranks(needs, share, whole[share.host], ranks, here))
            for rank in ranks:
                self._open_files(rank, names | {"N": share.host} | {"t": rank, "n": node})
        if "time" in options and not self._plan.ends_job and (limit_ns := amounts.limit_ns(options["time"])):
            asyncio.get_running_loop().call_later(limit_ns / 1e9, self._terminate, " DUE TO TIME LIMIT")
        return layout

    def _ranks(
        self, needs: StepNeeds, share: HostGrant, whole: HostGrant, ranks: list[int], common: dict[str, str]
    ) -> Iterator[Rank]:
        """Yield the tasks of one host, of which the step has `share` and the job `whole`."""
        options, reader = self._options, self._options.get("input", "all")
        is_exact = "whole" not in options and bool(options.keys() & {"exact", "exclusive", "cpus-per-task"})
        wants_none = any(re.fullmatch("none|(gpu:)?0", options.get(name, "")) for name in GPUS)
        gpus = share.gpus or (() if wants_none else whole.gpus)
        slots = share.slots if is_exact and not self._plan.ends_job else whole.slots
        common = common | variables.on_host(HostGrant(share.host, slots, gpus=gpus)) | {variables.OWN_PID: ""}
        for local, rank in enumerate(ranks):
            seen = self._bound(needs, gpus, local)
            own = common | variables.named(PROCID=rank, LOCALID=local, STEP_GPUS=",".join(map(str, seen)))
            own |= {"PMI_RANK": str(rank)} if self._pmi else {}
            yield Rank(
                rank,
                {name.encode(): value.encode() for name, value in own.items()},
                list(map(whole.gpus.index, seen)),
                reads=rank == int(reader) if reader.isdecimal() else reader != "none",
                argv=list(map(os.fsencode, self._commands[rank])) if self._commands else [],
                socket=self._pmi is not None,
            )

    def _serve_pmi(self, info: StepInfo, numbers: list[list[int]]) -> dict[str, str]:
        """Return the variables by which MPI libraries find it."""
        nodes = dict(sorted((rank, node) for node, ranks in enumerate(numbers) for rank in ranks))
        name = f"{self._plan.job_id}.{info.number}"

        def send(rank: int, data: bytes) -> None:
            self._conduits[info.shares[nodes[rank]].host].send(Data(rank, SOCKET, data))

        self._pmi = Pmi(name, list(nodes.values()), send, self._terminate)
        return {"PMI_FD": str(SOCKET), "PMI_SIZE": str(len(nodes)), "PMI_JOBID": name}

    def _write(self, item: Data, then: Callable[[], None]) -> None:
        if item.stream != SOCKET:
            super()._write(item, then)
        elif self._pmi and item.rank in self._left:
            self._pmi.take(item.rank, item.data)
            then()

    def _wait_for_room(self, needs: StepNeeds, placed: Placed) -> None:
        def complain() -> None:
            if self.info is None and not self._is_queued and "quiet" not in self._options:
                self._is_queued = True
                self._say(f"srun: Job {self._plan.job_id} step creation temporarily disabled, retrying")

        if not place_step(needs, placed.shares):
            gpus = max(len(share.gpus) for share in placed.shares)
            if place_step(replace(needs, gpus_per_host=0, gpus_per_task=0), placed.shares):
                cause = (
                    UNAVAILABLE if gpus >= max(needs.gpus_per_host, needs.gpus_per_task) else amounts.BAD_GRES
                )
            elif not {share.host for share in placed.shares}.issuperset(needs.hosts):
                cause = UNAVAILABLE
            else:
                cause = "More processors requested than permitted"
            raise Failure(f"Unable to create step for job {self._plan.job_id}: {cause}")
        asyncio.get_running_loop().call_later(QUIET_S, complain)

    def _variables(self, placed: Placed, info: StepInfo) -> dict[str, str]:
        tasks, nodes, per_node = sum(info.tasks), len(info.shares), variables.counts(info.tasks)
        found = variables.allocation(self._plan.job_id, placed.request, placed.shares, self._env)
        if "preserve-env" not in self._options:
            found |= variables.named(NTASKS=tasks, NPROCS=tasks, NNODES=nodes, TASKS_PER_NODE=per_node)
        return found | variables.named(
            STEP_ID=info.number,
            STEPID=info.number,
            STEP_NODELIST=host_list([share.host for share in info.shares]),
            STEP_NUM_NODES=nodes,
            STEP_NUM_TASKS=tasks,
            STEP_TASKS_PER_NODE=per_node,
            **dict.fromkeys(("LAUNCH_NODE_IPADDR", "SRUN_COMM_HOST"), placed.first_address),
            UMASK=f"{self._plan.launch.umask:04o}",
        )

    def _bound(self, needs: StepNeeds, gpus: tuple[int, ...], local: int) -> tuple[int, ...]:
        """Return the GPUs that a task sees, of those that the step has on its host."""
        per_gpu = self._options.get("ntasks-per-gpu")
        default = f"single:{per_gpu}" if per_gpu else f"per_task:{needs.gpus_per_task}"
        how, _, count = self._options.get("gpu-bind", default).removeprefix("verbose,").partition(":")
        if not (gpus and int(count or 0)):
            return gpus
        if how == "single":
            return (gpus[local // int(count) % len(gpus)],)
        return gpus[local * int(count) % len(gpus) :][: int(count)]

    def _open_files(self, rank: int, names: dict[str, int | str]) -> None:
        options, opened = self._options, self._opened
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        flags |= 0 if options.get("open-mode", "")[:1].lower() == "a" else os.O_TRUNC
        for stream, pattern in ((1, options.get("output")), (2, options.get("error", options.get("output")))):
            if pattern in (None, "all", "-") or (pattern and pattern.isdecimal() and int(pattern) == rank):
                self._files[rank, stream] = stream
            elif not pattern or pattern == "none" or pattern.isdecimal():
                self._files[rank, stream] = None
            else:
                path = os.path.join(os.fsdecode(self._plan.launch.cwd), amounts.file_name(pattern, names))
                if path not in opened:
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    opened[path] = os.open(path, flags, 0o666)
                self._files[rank, stream] = opened[path]

    def _wants_whole_lines(self) -> bool:
        return len(self._left) > 1 and "unbuffered" not in self._options and not self._plan.terminal

    def _emit(self, rank: int, stream: int, data: bytes, then: Callable[[], None]) -> None:
        if (descriptor := self._files.get((rank, stream))) is None:
            then()
            return
        if "label" in self._options and data and self.info:
            label = b"%*d: " % (len(str(sum(self.info.tasks) - 1)), rank)
            start = b"" if (rank, stream) in self._mid_line else label
            data = start + data[:-1].replace(b"\n", b"\n" + label) + data[-1:]
            (self._mid_line.discard if data.endswith(b"\n") else self._mid_line.add)((rank, stream))
        self._output.write(descriptor, data, then)

    def _judge(self, host: str, item: steps.Exited) -> None:
        loop, code = asyncio.get_running_loop(), item.exit_code
        for stream in (1, 2):
            self._emit(item.rank, stream, self._lines.pop((item.rank, stream), b""), lambda: None)
            if (item.rank, stream) in self._mid_line:
                self._emit(item.rank, stream, b"\n", lambda: None)
        if failed := re.fullmatch("cannot run (.*): (.*)", item.error):  # Slurm's tasks exit with errno
            code = errno.ENOENT if code == 127 else errno.EACCES
            self._tell(item.rank, f"slurmstepd: error: execve(): {failed[1]}: {os.strerror(code)}")
        elif item.error:
            self._tell(item.rank, f"slurmstepd: error: {item.error}")
            self._left = {rank: other for rank, other in self._left.items() if other != host}
        if code > self._exit_code:
            self._exit_code, self._signal = code, item.signal
        if code:
            how = signal.strsignal(item.signal) if item.signal else None
            self._unreported.append((host, how or f"Exited with exit code {code}", item.rank))
            loop.call_later(_GATHER_S, self._report)
        is_missed = self._pmi is not None and item.rank in self._pmi.joined
        kills = is_missed or self._options.get("kill-on-bad-exit", "0") != "0"
        if not self._left or (code and kills):
            self._report()
        if code and kills:
            self._terminate()
        elif wait_s := amounts.count(self._options, "wait", 0):
            loop.call_later(wait_s, self._terminate)

    def _report(self) -> None:
        for (host, how), ends in groupby(sorted(self._unreported), lambda end: end[:2]):
            ranks = [rank for _, _, rank in ends]
            self._say(f"srun: error: {host}: task{'s' * (len(ranks) > 1)} {ranges(ranks)}: {how}")
        self._unreported.clear()

    def _terminate(self, why: str = "") -> None:
        if self._left and self.info and not self._is_ending:
            self._is_ending = True
            name = f"STEP {self._plan.job_id}.{self.info.number}"
            self._tell(min(self._left), variables.cancellation(name, self.info.shares[0].host, why))
            self._tell_all(steps.Hangup(gently=True))

    def _tell(self, rank: int, line: str) -> None:
        """Add a line to a task's standard error."""
        if (descriptor := self._files.get((rank, 2))) is not None:
            self._output.write(descriptor, f"{printable(line)}\n".encode())

    def _say(self, line: str) -> None:
        self._output.write(2, (line + "\r" * self._plan.terminal + "\n").encode())


def _numbered(info: StepInfo, distribution: str) -> list[list[int]]:
    """Return the ranks on each host. They are dealt out in turn, so many at a time."""
    plane = re.match("cyclic|plane=([0-9]+)", distribution.lower())
    size, total, tasks_in_all = int(plane[1] or 1) if plane else max(info.tasks), 0, sum(info.tasks)
    ranks: list[list[int]] = [[] for _ in info.tasks]
    while total < tasks_in_all:
        for own, tasks in zip(ranks, info.tasks, strict=True):
            count = min(size, tasks - len(own))
            own += range(total, total + count)
            total += count
    return ranks
