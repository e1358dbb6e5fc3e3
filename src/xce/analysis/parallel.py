"""Runs variants through a `concurrent.futures` executor.

A task carries its workload, its variant and the source of every plugin, so a worker needs the same
version of XCE and no shared files. Local workers get the workloads as they start instead, since
pickling one takes a third as long as simulating it, and they never outlive the process that started them.
"""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Executor, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import cloudpickle

import xce
from xce.analysis.run import Plugins
from xce.analysis.variants import Variant
from xce.errors import InputError, XceError
from xce.workloads.workload import Workload, rare_collections

DASK_TIMEOUT_S = 10
_PROGRESS_INTERVAL_S = 0.2

_T = TypeVar("_T")
_inherited: dict[float, Workload] = {}  # in a local worker: by load


class Pool:
    """Runs `total` tasks in rounds. A task is a variant, and a function of a workload, it and the plugins."""

    def __init__(
        self,
        stack: ExitStack,
        workloads: dict[float, Workload],
        plugins: Plugins,
        executor: Executor | None,
        total: int,
        progress: Callable[[float], None] | None,
    ) -> None:
        self._stack, self._total, self._progress = stack, total, progress
        self._sources = {os.path.abspath(path): Path(path).read_bytes() for path in plugins}
        self._pickled = {load: pickle.dumps(one) for load, one in workloads.items()} if executor else {}
        self._executor = executor or stack.enter_context(_local_executor(total, workloads))
        self._submitted = 0

    def run(self, tasks: Iterable[tuple[Variant, Callable[..., _T]]]) -> list[_T]:
        """Return each task's result, in order. The first failure is raised."""
        futures = []
        for variant, work in tasks:
            task = (self._pickled.get(variant.load), cloudpickle.dumps((variant, work)), self._sources)
            futures.append(self._executor.submit(_run_task, xce.__version__, *task))
            self._stack.callback(futures[-1].cancel)
        self._submitted += len(futures)
        unfinished = set(futures)
        while unfinished:
            finished, unfinished = wait(unfinished, _PROGRESS_INTERVAL_S, FIRST_EXCEPTION)
            for future in finished:
                future.result()
            if self._progress:
                self._progress((self._submitted - len(unfinished)) / self._total)
        return [future.result() for future in futures]


@contextmanager
def dask_executor(address: str, warn: Callable[[str], None]) -> Iterator[Executor]:
    """Connect to the scheduler of a running Dask cluster."""
    try:
        import dask.config
        from distributed import Client
    except ImportError:
        raise InputError("--dask needs Dask: pip install 'xce[dask]'") from None
    try:
        client = Client(address, timeout=DASK_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler at {address}: {error}; give its tcp://HOST:PORT") from None
    # A task is as large as its workload, on purpose.
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "100GB"}):
        if not client.nthreads():
            warn(f"the Dask cluster at {address} has no worker; waiting for one")
        try:
            yield client.get_executor(pure=False)
        except XceError:
            raise
        except Exception as error:  # Dask passes on whatever stopped a worker
            raise XceError(
                f"Dask could not run a variant: {type(error).__name__}: {error}\n"
                f"Check the workers' logs, and that each has XCE {xce.__version__} and enough memory."
            ) from error


@contextmanager
def _local_executor(tasks: int, workloads: dict[float, Workload]) -> Iterator[Executor]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    others = set(multiprocessing.active_children())
    fork = multiprocessing.get_context("fork")  # any other way would run the caller's script again
    with ProcessPoolExecutor(min(tasks, cores), fork, _start_local_worker, (workloads,)) as executor:
        try:
            yield executor
        except BrokenProcessPool:
            raise XceError("a simulation's process died; if memory ran out, give fewer variants") from None
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise


def _start_local_worker(workloads: dict[float, Workload]) -> None:
    """Keep the workloads, leave Ctrl-C to the parent, and end when it does, however it does."""

    def exit_after_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    _inherited.update(workloads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_after_parent, daemon=True).start()


def _run_task(version: str, pickled_workload: bytes | None, task: bytes, sources: dict[str, bytes]) -> Any:
    if version != xce.__version__:
        raise XceError(f"a worker has XCE {xce.__version__}; install {version} on every worker")
    with TemporaryDirectory() as scratch, rare_collections():
        plugins = []
        for number, (name, source) in enumerate(sources.items()):
            path = Path(name)
            if not os.access(path, os.R_OK) or path.read_bytes() != source:
                path = Path(scratch, str(number), path.name)
                path.parent.mkdir()
                path.write_bytes(source)
            plugins.append(str(path))
        variant, work = pickle.loads(task)
        workload = pickle.loads(pickled_workload) if pickled_workload else _inherited[variant.load]
        return work(workload, variant, plugins)
