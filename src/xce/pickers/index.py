"""Waiting jobs in order, walked so that a session visits a blocked class once, however many jobs it has.

The order is: queue rank, the picker's key, job priority (highest first), submit time, id. Each class has
a queue, a treap in which every subtree knows its shortest estimate, so "the next job of this class that
is short enough to backfill" takes logarithmic time. The queues are listed by their first jobs.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any, Final, TypeVar

from xce.core.endings import insert
from xce.core.jobs import ANY_LIMIT, JobClass, Shape
from xce.core.picker import JobView

_WHOLE: Final = 2.0**53
_FEW: Final = 256  # queues that are quicker to list one by one than together, and to keep when empty


class Ordered:
    def before(self, other: Any) -> bool:
        raise NotImplementedError


_Item = TypeVar("_Item", bound=Ordered)


class Entry(Ordered):
    def __init__(self, job: JobView, key: Any, limit_ns: int, queue: ClassQueue, since_ns: int) -> None:
        self.job: Final = job
        self.queue: Final = queue
        self.key: Final = key
        self.number: Final = _rounded(key) if isinstance(key, int) else inf
        self.numbered: Final = isinstance(key, int)
        self.whole: Final = -_WHOLE < self.number < _WHOLE  # nothing was rounded off
        self.priority: Final = job.priority
        self.since_ns: Final = since_ns
        self.id: Final = job.id
        self.weight: Final = _scramble(job.id)  # the heavier of two entries is nearer the root
        self.limit_ns: Final = limit_ns
        self.shortest_ns = limit_ns  # in its subtree
        self.left: Entry | None = None
        self.right: Entry | None = None
        self.twin: Entry | None = None  # the same job in another order
        self.twin_version = 0  # of that order

    def before(self, other: Entry) -> bool:
        if self.queue is not other.queue and self.queue.rank != other.queue.rank:
            return self.queue.rank < other.queue.rank
        if self.number != other.number and self.numbered and other.numbered:
            return self.number < other.number
        if self.key is not other.key and not (self.whole and other.whole) and self.key != other.key:
            return bool(self.key < other.key)
        if self.priority != other.priority:
            return self.priority > other.priority
        if self.since_ns != other.since_ns:
            return self.since_ns < other.since_ns
        return self.id < other.id

    def __lt__(self, other: Entry) -> bool:
        return other.before(self)  # lists of entries have the last first

    def adopt(self, left: Entry | None, right: Entry | None) -> Entry:
        self.left = left
        self.right = right
        shortest_ns = self.limit_ns
        if left is not None and left.shortest_ns < shortest_ns:
            shortest_ns = left.shortest_ns
        if right is not None and right.shortest_ns < shortest_ns:
            shortest_ns = right.shortest_ns
        self.shortest_ns = shortest_ns
        return self


class ClassQueue:
    def __init__(self, job_class: JobClass, rank: int, listing: list[Entry]) -> None:
        self.job_class: Final = job_class
        self.rank: Final = rank
        self.listing: Final = listing  # the first entries of some queues, the last in order first
        self.root: Entry | None = None
        self.listed: Entry | None = None  # its own entry there
        self.stale = False  # its first job is no longer that entry

    def add(self, entry: Entry) -> None:
        self.root = _insert(self.root, entry)

    def remove(self, entry: Entry) -> None:
        self.root = _remove(self.root, entry)

    def first(self) -> Entry | None:
        first = self.root
        while first is not None and first.left is not None:
            first = first.left
        return first

    def first_after(self, entry: Entry, bound_ns: int) -> Entry | None:
        """Return the next entry whose limit is under the bound."""
        return _first_after(self.root, entry, bound_ns) if bound_ns else None


class JobIndex:
    def __init__(self, rank_of: Callable[[JobView], int] | None = None) -> None:
        """`rank_of` takes the place of the queue's rank, and must be the same for all jobs of a class."""
        self._rank_of: Final = rank_of
        self.size = 0
        self.queues: Final[dict[JobClass, ClassQueue]] = {}
        self._firsts: Final[list[Entry]] = []
        self._stale: Final[list[ClassQueue]] = []
        self._next_first = -1
        self._followers: Final[list[Entry]] = []  # next jobs of queues that this walk has entered, last first

    def insert(self, job: JobView, key: Any, limit_ns: int, since_ns: int) -> Entry:
        job_class = job._job.job_class
        queue = self.queues.get(job_class)
        if queue is None:
            rank = job.queue_rank if self._rank_of is None else self._rank_of(job)
            queue = self.queues[job_class] = ClassQueue(job_class, rank, self._listing(job_class))
        entry = Entry(job, key, limit_ns, queue, since_ns)
        queue.add(entry)
        self.size += 1
        if queue.listed is None or entry.before(queue.listed):
            self._spoil(queue)
        return entry

    def delete(self, entry: Entry) -> None:
        queue = entry.queue
        queue.remove(entry)
        self.size -= 1
        if entry is queue.listed:
            self._spoil(queue)

    def rewind(self) -> None:
        """Start a walk. Jobs may be removed during one, but not added."""
        if len(self._stale) > _FEW:
            self._list_together()
        elif self._stale:
            for queue in self._stale:  # all go first, since a job that changed class may tie with itself
                if queue.listed is not None:
                    queue.listing.pop(position(queue.listing, queue.listed))
            for queue in self._stale:
                if (first := self._refresh(queue)) is not None:
                    add_in_order(queue.listing, first)
            self._stale.clear()
        self._next_first = len(self._firsts) - 1
        if self._followers:
            self._followers.clear()

    def peek(self) -> Entry | None:
        """Return the entry that `pop` would."""
        if self._next_first >= 0:
            entry = self._firsts[self._next_first]
            if not self._followers or entry.before(self._followers[-1]):
                return entry
        return self._followers[-1] if self._followers else None

    def pop(self) -> Entry | None:
        """Return the next entry. The rest of its class is left out unless `follow` is called."""
        entry = self.peek()
        if self._followers and entry is self._followers[-1]:
            self._followers.pop()
        else:
            self._next_first -= 1
        return entry

    def follow(self, entry: Entry, bound_ns: int) -> None:
        """Go on, in this entry's class, to the next whose limit is under the bound."""
        follower = entry.queue.first_after(entry, bound_ns)
        if follower is not None:
            self._push(follower)

    def next_entry(self) -> Entry | None:
        return self.pop()

    def dispatch(self, entry: Entry) -> None:
        self.follow(entry, ANY_LIMIT)
        self.delete(entry)

    def _listing(self, job_class: JobClass) -> list[Entry]:
        return self._firsts

    def _push(self, entry: Entry) -> None:
        add_in_order(self._followers, entry)

    def _spoil(self, queue: ClassQueue) -> None:
        if not queue.stale:
            queue.stale = True
            self._stale.append(queue)

    def _list_together(self) -> None:
        listings = {id(queue.listing): queue.listing for queue in self._stale}
        for listing in listings.values():
            listing[:] = [entry for entry in listing if not entry.queue.stale]
        for queue in self._stale:
            if (first := self._refresh(queue)) is not None:
                queue.listing.append(first)
        for listing in listings.values():
            listing.sort()
        self._stale.clear()

    def _refresh(self, queue: ClassQueue) -> Entry | None:
        queue.stale = False
        queue.listed = queue.first()
        if queue.listed is None and (len(self.queues) > _FEW or queue.listing is not self._firsts):
            del self.queues[queue.job_class]
        return queue.listed


class ShapeIndex(JobIndex):
    """Also visits a blocked shape once, however many classes the limits divide it into.

    Those classes are listed apart, shape by shape, and the walk passes over the ones that the shape's
    failure answers for. A start may change their reasons, so then it takes them up again from there.
    """

    def __init__(self) -> None:
        super().__init__()
        self._listings: dict[Shape, list[Entry]] = {}
        self._entered: Entry | None = None  # the job just offered, if it is the first of such a class
        self._passing: Final[dict[Shape, Entry | None]] = {}  # with the entry that the walk will stop at

    def rewind(self) -> None:
        super().rewind()
        if self._listings:
            self._entered = None
            self._passing.clear()
            self._listings = {shape: listing for shape, listing in self._listings.items() if listing}
            for listing in self._listings.values():
                self._push(listing[-1])

    def next_entry(self) -> Entry | None:
        if self._entered is not None:
            self._pass_on(self._entered)
            self._entered = None
        entry = self.pop()
        if entry is not None and entry.queue.job_class.divides and entry is entry.queue.listed:
            self._entered = entry
            self._passing.pop(entry.queue.job_class.shape, None)
        return entry

    def dispatch(self, entry: Entry) -> None:
        if self._passing:
            for shape, stop in self._passing.items():
                if stop is not None:
                    self._followers.pop(position(self._followers, stop))
                listing = self._listings[shape]
                if at := position(listing, entry):
                    self._push(listing[at - 1])
            self._passing.clear()
        super().dispatch(entry)

    def _listing(self, job_class: JobClass) -> list[Entry]:
        return self._listings.setdefault(job_class.shape, []) if job_class.divides else self._firsts

    def _pass_on(self, entry: Entry) -> None:
        listing, shape = entry.queue.listing, entry.queue.job_class.shape
        following = position(listing, entry)
        at = 0 if shape.settled() else following
        while at and _is_answered(listing[at - 1].queue):
            at -= 1
        if at:
            self._push(listing[at - 1])
        if at < following:
            self._passing[shape] = listing[at - 1] if at else None


class Shapes:
    """The shapes that wait, so that a walk over many classes can stop once none has anything to gain."""

    def __init__(self) -> None:
        self.waiting: Final[dict[Shape, int]] = {}  # how many jobs of each
        self._failed: Final[set[Shape]] = set()  # for the rest of the session
        self._settled: Final[set[Shape]] = set()  # until a job starts

    def count(self, job: JobView, change: int) -> None:
        shape = job._job.job_class.shape
        if count := self.waiting.get(shape, 0) + change:
            self.waiting[shape] = count
        else:
            del self.waiting[shape]

    def dispatch(self, job: JobView) -> None:
        self.count(job, -1)
        if len(self._settled) > 0:
            self._settled.clear()

    def pend(self, job: JobView, bound_ns: int) -> None:
        job_class = job._job.job_class
        if job_class.divides:
            if job_class.shape.settled():
                self._settled.add(job_class.shape)
        elif bound_ns == 0:
            self._failed.add(job_class.shape)

    def exhausted(self) -> bool:
        return len(self._failed) + len(self._settled) >= len(self.waiting)

    def rewind(self) -> None:
        if len(self._failed) + len(self._settled) > 0:
            self._failed.clear()
            self._settled.clear()


def failed_bound_ns(job_class: JobClass) -> int:
    """Return the bound that this session's tries have set. Unlike `known_bound_ns`, no start can lift it."""
    return job_class.bound_ns if job_class.failed_session == job_class.shape.progress.session else ANY_LIMIT


def _is_answered(queue: ClassQueue) -> bool:
    bound_ns = queue.job_class.known_bound_ns()
    return bound_ns == 0 or queue.root is None or queue.root.shortest_ns >= bound_ns


def _rounded(key: int) -> float:
    """Return what is quicker to compare than a long integer. It keeps the order, and ties decide nothing."""
    try:
        return float(key)
    except OverflowError:
        return inf if key > 0 else -inf


def _scramble(number: int) -> int:
    number = (number & 0x3FFFFFFF) * 0x2545F491 & 0x3FFFFFFF
    number = (number ^ (number >> 15)) * 0x2C1B3C6D & 0x3FFFFFFF
    return number ^ (number >> 12)


def position(last_first: list[_Item], entry: _Item) -> int:
    low, high = 0, len(last_first)
    while low < high:
        middle = (low + high) >> 1
        if entry.before(last_first[middle]):
            low = middle + 1
        else:
            high = middle
    return low


def add_in_order(last_first: list[_Item], entry: _Item) -> None:
    insert(last_first, position(last_first, entry), entry)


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
        raise KeyError(f"job {entry.id} is not where its key says; keys must have one total order")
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
            if root.limit_ns < bound_ns:
                return root
        root = root.right
    return None
