"""Waiting jobs in order, walked so that a session visits a blocked class once, however many jobs it has.

The order is: queue rank, the picker's key, job priority (highest first), submit time, id. Each class has
a lane, a treap in which every subtree knows its shortest time limit, so "the next job of this class that
is short enough to backfill" takes logarithmic time. Lanes are listed by their first jobs.
"""

from __future__ import annotations

from typing import Any, Final, cast

from xce.core.jobs import ANY_LIMIT, Job, JobClass


class Entry:
    def __init__(self, job: Job, key: Any, lane: Lane) -> None:
        self.job: Final = job
        self.lane: Final = lane
        self.key: Final = key
        self.priority: Final = job.priority
        self.weight: Final = _scramble(job.id)  # the heavier of two entries is nearer the root
        self.shortest_ns = job.limit_ns  # in its subtree
        self.left: Entry | None = None
        self.right: Entry | None = None

    def before(self, other: Entry) -> bool:
        if self.lane.rank != other.lane.rank:
            return self.lane.rank < other.lane.rank
        if self.key is not other.key and self.key != other.key:
            return bool(self.key < other.key)
        if self.priority != other.priority:
            return self.priority > other.priority
        if self.job.submit_ns != other.job.submit_ns:
            return self.job.submit_ns < other.job.submit_ns
        return self.job.id < other.job.id

    def adopt(self, left: Entry | None, right: Entry | None) -> Entry:
        self.left = left
        self.right = right
        shortest_ns = self.job.limit_ns
        if left is not None and left.shortest_ns < shortest_ns:
            shortest_ns = left.shortest_ns
        if right is not None and right.shortest_ns < shortest_ns:
            shortest_ns = right.shortest_ns
        self.shortest_ns = shortest_ns
        return self


class Lane:
    def __init__(self, job_class: JobClass) -> None:
        self.job_class: Final = job_class
        self.rank: Final = job_class.queue.rank
        self.root: Entry | None = None
        self.listed: Entry | None = None  # the entry under which the index lists it
        self.stale = False  # its first job is no longer that entry


class JobIndex:
    """It keeps each job's entry in `job.picker_data`."""

    def __init__(self) -> None:
        self.size = 0
        self._lanes: Final[dict[JobClass, Lane]] = {}
        self._firsts: Final[list[Entry]] = []  # of each lane, last in order first
        self._stale: Final[list[Lane]] = []
        self._next_first = -1
        self._followers: Final[list[Entry]] = []  # next jobs of lanes that this walk has entered, likewise

    def add(self, job: Job, key: Any) -> None:
        lane = self._lanes.get(job.job_class)
        if lane is None:
            lane = self._lanes[job.job_class] = Lane(job.job_class)
        entry = job.picker_data = Entry(job, key, lane)
        lane.root = _insert(lane.root, entry)
        self.size += 1
        if lane.listed is None or entry.before(lane.listed):
            self._spoil(lane)

    def remove(self, job: Job) -> None:
        entry = cast(Entry, job.picker_data)
        job.picker_data = None
        lane = entry.lane
        lane.root = _remove(lane.root, entry)
        self.size -= 1
        if entry is lane.listed:
            self._spoil(lane)

    def first(self) -> Entry | None:
        """Return the first job's entry as of `rewind`."""
        return self._firsts[-1] if self._firsts else None

    def rewind(self) -> None:
        """Start a walk. Jobs may be removed during one, but not added."""
        if self._stale:
            for lane in self._stale:  # all go first, since a job that changed class may tie with itself
                if lane.listed is not None:
                    self._firsts.pop(_position(self._firsts, lane.listed))
            for lane in self._stale:
                self._list(lane)
            self._stale.clear()
        self._next_first = len(self._firsts) - 1
        if self._followers:
            self._followers.clear()

    def next_job(self) -> Job | None:
        """Return the next job. The rest of its class is left out unless `follow` is called."""
        if self._next_first >= 0:
            entry = self._firsts[self._next_first]
            if not self._followers or entry.before(self._followers[-1]):
                self._next_first -= 1
                return entry.job
        return self._followers.pop().job if self._followers else None

    def follow(self, job: Job, bound_ns: int) -> None:
        """Go on, in this job's class, to the next job whose limit is under the bound."""
        if bound_ns:
            entry = cast(Entry, job.picker_data)
            follower = _first_after(entry.lane.root, entry, bound_ns)
            if follower is not None:
                self._followers.insert(_position(self._followers, follower), follower)

    def dispatch(self, job: Job) -> None:
        self.follow(job, ANY_LIMIT)
        self.remove(job)

    def _spoil(self, lane: Lane) -> None:
        if not lane.stale:
            lane.stale = True
            self._stale.append(lane)

    def _list(self, lane: Lane) -> None:
        lane.stale = False
        first = lane.root
        while first is not None and first.left is not None:
            first = first.left
        lane.listed = first
        if first is None:
            del self._lanes[lane.job_class]
        else:
            self._firsts.insert(_position(self._firsts, first), first)


def _scramble(number: int) -> int:
    number = (number & 0x3FFFFFFF) * 0x2545F491 & 0x3FFFFFFF
    number = (number ^ (number >> 15)) * 0x2C1B3C6D & 0x3FFFFFFF
    return number ^ (number >> 12)


def _position(last_first: list[Entry], entry: Entry) -> int:
    low, high = 0, len(last_first)
    while low < high:
        middle = (low + high) >> 1
        if entry.before(last_first[middle]):
            low = middle + 1
        else:
            high = middle
    return low


def _insert(root: Entry | None, entry: Entry) -> Entry:
    if root is None:
        return entry
    if entry.before(root):
        left = _insert(root.left, entry)
        if left.weight > root.weight:
            return left.adopt(left.left, root.adopt(left.right, root.right))
        return root.adopt(left, root.right)
    right = _insert(root.right, entry)
    if right.weight > root.weight:
        return right.adopt(root.adopt(root.left, right.left), right.right)
    return root.adopt(root.left, right)


def _remove(root: Entry | None, entry: Entry) -> Entry | None:
    if root is None:
        raise KeyError(f"job {entry.job.id} is not where its key says; keys must have one total order")
    if root is entry:
        return _join(entry.left, entry.right)
    if entry.before(root):
        return root.adopt(_remove(root.left, entry), root.right)
    return root.adopt(root.left, _remove(root.right, entry))


def _join(left: Entry | None, right: Entry | None) -> Entry | None:
    if left is None:
        return right
    if right is None:
        return left
    if left.weight > right.weight:
        return left.adopt(left.left, _join(left.right, right))
    return right.adopt(_join(left, right.left), right.right)


def _first_after(root: Entry | None, entry: Entry, bound_ns: int) -> Entry | None:
    while root is not None and root.shortest_ns < bound_ns:
        if entry.before(root):
            found = _first_after(root.left, entry, bound_ns)
            if found is not None:
                return found
            if root.job.limit_ns < bound_ns:
                return root
        root = root.right
    return None
