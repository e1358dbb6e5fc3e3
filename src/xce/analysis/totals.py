"""The loops over every job that metrics need, kept plain so that they compile well.

Columns are parallel to `jobs`, and a start of -1 means that the job did not run.
"""

from math import nan
from typing import Final

from xce.core.model.specs import JobSpec

SLOWDOWN_BOUND_S: Final = 10.0
_SECOND_NS: Final = 1e9


class Totals:
    """Use of the machine counts every job that ran, within the period. Waits leave out some positions."""

    def __init__(
        self,
        jobs: list[JobSpec],
        start_ns: list[int],
        end_ns: list[int],
        left_out: set[int],
        period_ns: tuple[int, int],
        held_slots: dict[int, int],
        held_gpus: dict[int, float],
    ) -> None:
        from_ns, to_ns = period_ns
        waits_s: list[float] = []
        at_once = 0
        total_wait_s = total_slowdown = slot_s = gpu_s = 0.0
        first_ns = last_ns = -1
        all_count = not left_out
        for index, start in enumerate(start_ns):
            if start < 0:
                continue
            job, end = jobs[index], end_ns[index]
            submit: int = job.submit_ns
            slots: int = job.slots
            run_s = float(end - start) / _SECOND_NS
            within_s = float(max(0, min(end, to_ns) - max(start, from_ns))) / _SECOND_NS
            slot_s += within_s * float(held_slots.get(job.id, slots) if held_slots else slots)
            if held_gpus:
                gpu_s += within_s * held_gpus.get(job.id, 0.0)
            if first_ns < 0:
                first_ns = submit
            if end > last_ns:
                last_ns = end
            if all_count or index not in left_out:
                if start > submit:
                    wait_s = float(start - submit) / _SECOND_NS
                    waits_s.append(wait_s)
                    total_wait_s += wait_s
                    total_slowdown += bounded_slowdown(wait_s, run_s)
                else:
                    at_once += 1
        waits_s.sort()
        self.sorted_waits_s = [0.0] * at_once + waits_s
        self.wait_s = total_wait_s
        self.slowdown = total_slowdown + at_once
        self.slot_s = slot_s
        self.gpu_s = gpu_s
        self.makespan_s = float(max(0, min(last_ns, to_ns) - max(first_ns, from_ns))) / _SECOND_NS


def waits_of(jobs: list[JobSpec], start_ns: list[int], left_out: set[int]) -> list[float]:
    """Return each job's wait, or -1 for one that is not counted."""
    waits_s: list[float] = []
    for index, start in enumerate(start_ns):
        submit: int = jobs[index].submit_ns
        waits_s.append(-1.0 if start < 0 or index in left_out else float(max(0, start - submit)) / 1e9)
    return waits_s


def mean_by_group(waits_s: list[float], groups: list[int], count: int) -> list[float]:
    sums, sizes = [0.0] * count, [0] * count
    for index, wait_s in enumerate(waits_s):
        if wait_s >= 0.0:
            sums[groups[index]] += wait_s
            sizes[groups[index]] += 1
    return [sums[group] / sizes[group] if sizes[group] else nan for group in range(count)]


def bounded_slowdown(wait_s: float, run_s: float) -> float:
    slowdown = (wait_s + run_s) / (run_s if run_s > SLOWDOWN_BOUND_S else SLOWDOWN_BOUND_S)
    return slowdown if slowdown > 1.0 else 1.0


def unfinished(jobs: list[JobSpec], start_ns: list[int], end_ns: list[int], run_ns: list[int]) -> list[int]:
    """Return the positions of the jobs that did not run, or ended early and not at their own limit."""
    return [
        index
        for index, start in enumerate(start_ns)
        if start < 0
        or (end_ns[index] - start < run_ns[index] and not 0 < jobs[index].limit_ns < run_ns[index])
    ]


def ends_of(start_ns: list[int], run_ns: list[int]) -> list[int]:
    return [start + run_ns[index] if start >= 0 else -1 for index, start in enumerate(start_ns)]


def differences(simulated_ns: list[int], real_ns: list[int]) -> tuple[int, float, float, float]:
    """Return how many jobs have both times, then in seconds the sum, absolute sum and largest difference."""
    count = 0
    signed_s = absolute_s = largest_s = 0.0
    for index in range(len(real_ns)):
        simulated, real = simulated_ns[index], real_ns[index]
        if simulated >= 0 and real >= 0:
            difference_s = float(simulated - real) / _SECOND_NS
            size_s = abs(difference_s)
            count += 1
            signed_s += difference_s
            absolute_s += size_s
            if size_s > largest_s:
                largest_s = size_s
    return count, signed_s, absolute_s, largest_s
