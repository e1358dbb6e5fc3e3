"""The file format, with no core: what is written comes back, and damage never passes for something else."""

import os
import random
import re
import shutil
import stat
import subprocess
import tracemalloc
import zlib
from pathlib import Path

import pytest
from msgspec.structs import replace

import xce.wire
from tests.values import DECISIONS, EVENTS, SNAPSHOT
from xce.core.model.events import HostPush
from xce.core.model.specs import HostSpec, JobSpec
from xce.errors import InputError
from xce.recording.encoding import messages
from xce.recording.encoding.messages import load_schema
from xce.recording.entries import End, Header, Session, SessionSummary, SnapshotEntry
from xce.recording.file import is_recording
from xce.recording.reader import Recording
from xce.recording.seals import MAGIC, SEAL_BYTES, Seal
from xce.recording.versions import FORMAT_VERSION
from xce.recording.writer import BATCH_SESSIONS, Writer

HEADER = Header(FORMAT_VERSION, "0.1.0", "live", {"builtin_fcfs": "", "mine": "abc"})
START = [HEADER, SnapshotEntry(SNAPSHOT)]
ENTRIES = [
    *START,
    Session(10, EVENTS, DECISIONS, SessionSummary(5, 6)),
    Session(10, [], [], SessionSummary()),
    SnapshotEntry(SNAPSHOT),
    Session(20, EVENTS[2:4], [], SessionSummary(1, 2)),
    SnapshotEntry(SNAPSHOT, resync=True),
    Session(30, [], DECISIONS[:2], SessionSummary()),
    End(),
]


def write(path, entries):
    with Writer(path) as writer:
        for entry in entries:
            writer.write(entry)
    return path


def overwrite(path, data):
    """Unlike `write_bytes`, this does not make the file system flush."""
    with open(path, "r+b") as file:
        file.write(data)
        file.truncate()


def quiet(now_ns):
    return Session(now_ns, [], [], SessionSummary())


def seal_ends(data):
    return [found.start() - 32 + SEAL_BYTES for found in re.finditer(MAGIC, data)]


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a.replay", ENTRIES)


def test_entries_come_back_as_written(path):
    recording = Recording(path)
    assert list(recording.entries()) == ENTRIES
    assert (recording.sessions, recording.end_ns, recording.warnings) == (4, 30, [])
    assert is_recording(path)


def test_equal_entries_give_equal_bytes(path, tmp_path):
    assert write(tmp_path / "b.replay", Recording(path).entries()).read_bytes() == path.read_bytes()


def test_a_file_is_new_private_and_not_reached_through_a_link(path, tmp_path):
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    (tmp_path / "link.replay").symlink_to(tmp_path / "target")
    for taken in (path, tmp_path / "link.replay"):
        with pytest.raises(InputError, match="already exists"):
            Writer(taken)
    assert not (tmp_path / "target").exists()


@pytest.mark.skipif(not shutil.which("capnp"), reason="needs the capnp tool")
def test_the_stock_tool_decodes_it(path):
    schema = Path(xce.wire.__file__).with_name("replay.capnp")
    command = ["capnp", "decode", "--short", schema, "ReplayEntry"]
    decoded = subprocess.run(command, input=path.read_bytes(), capture_output=True, check=True)
    lines = decoded.stdout.decode().splitlines()
    kinds = [re.match(r"\((\w+)", line)[1] for line in lines]
    assert kinds[:7] == ["header", "seal", "snapshot", "seal", "event", "session", "seal"]
    assert kinds[-2:] == ["end", "seal"]
    assert f"offset = {path.stat().st_size - SEAL_BYTES}" in lines[-1]
    assert "sessions = 4, nowNs = 30" in lines[-1]
    assert not decoded.stderr


def test_a_session_that_began_and_never_ended_is_kept(tmp_path):
    writer = Writer(tmp_path / "a.replay")
    for entry in START:
        writer.write(entry)
    writer.begin(10, EVENTS)
    writer.finish(DECISIONS, SessionSummary(1, 2))
    writer.begin(11, EVENTS[:1])
    writer.abandon()
    recording = Recording(writer.path)
    sessions = [Session(10, EVENTS, DECISIONS, SessionSummary(1, 2)), Session(11, EVENTS[:1], [], None)]
    assert list(recording.entries()) == START + sessions
    assert "no end marker" in recording.warnings[0]


def test_an_error_leaves_what_was_written_and_no_end_marker(tmp_path):
    entries = [*START, quiet(9), Session(10, EVENTS, DECISIONS[:1], None)]
    with pytest.raises(ZeroDivisionError):
        write(tmp_path / "a.replay", (entry or 1 / 0 for entry in [*entries, None]))
    assert list(Recording(tmp_path / "a.replay").entries()) == entries


def test_a_large_snapshot_is_split(tmp_path, monkeypatch):
    monkeypatch.setattr(messages, "SNAPSHOT_PART_JOBS", 10)
    entry = SnapshotEntry(replace(SNAPSHOT, jobs=tuple(JobSpec(id, id) for id in range(1, 26))))
    assert len(list(messages.pack_snapshot(entry))) == 3
    assert list(Recording(write(tmp_path / "a.replay", [HEADER, entry])).entries()) == [HEADER, entry, End()]


@pytest.mark.parametrize("zeroed", [False, True])
def test_a_tail_that_is_cut_off_or_zeroed_leaves_everything_before_it(path, zeroed):
    data = path.read_bytes()
    ends = seal_ends(data)
    entries_by_run = [1, 2, 4, 5, 6, 7, 8]
    for size in {*range(0, len(data), 13), *(end + near for end in ends[:-1] for near in (-1, 0, 1))}:
        overwrite(path, data[:size].ljust(len(data) * zeroed, b"\0"))
        runs = sum(path.read_bytes()[:end] == data[:end] for end in ends[:-1])
        if runs < 2:
            with pytest.raises(InputError, match=r"not an XCE recording|before its first snapshot"):
                Recording(path)
            continue
        recording = Recording(path)
        assert list(recording.entries()) == ENTRIES[: entries_by_run[runs - 1]]
        assert len(recording.warnings) == 1


def test_no_flipped_bit_gives_a_different_result(path):
    data = path.read_bytes()
    starts = [0, *seal_ends(data)]
    generator = random.Random(1)
    for at in range(0, len(data), 3):
        flipped = bytearray(data)
        flipped[at] ^= 1 << generator.randrange(8)
        overwrite(path, flipped)
        if at >= len(data) - SEAL_BYTES:
            assert list(Recording(path).entries()) == ENTRIES[:-1]
            assert "torn tail" in Recording(path).warnings[0]
            continue
        seen = []
        with pytest.raises(InputError, match=f"damaged at offset {max(s for s in starts if s <= at)}:"):
            seen.extend(Recording(path).entries())
        assert seen == ENTRIES[: len(seen)]


def test_bytes_that_are_lost_added_or_repeated_are_damage(path):
    data = path.read_bytes()
    ends = seal_ends(data)
    for changed in (
        data[: ends[2] + 8] + data[ends[2] + 16 :],
        data[: ends[2]] + data[ends[3] :],
        data[: ends[2]] + b"x" + data[ends[2] :],
        data + data,
    ):
        path.write_bytes(changed)
        with pytest.raises(InputError, match="bytes have been added or lost"):
            Recording(path)


def test_the_advice_for_damage_gives_a_file_that_opens(path):
    data = bytearray(path.read_bytes())
    data[seal_ends(data)[3] + 20] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError) as caught:
        list(Recording(path).entries())
    os.truncate(path, int(re.search(r"head -c (\d+)", str(caught.value))[1]))
    assert list(Recording(path).entries()) == ENTRIES[:5]


def with_sealed_run(path, run, sessions):
    data = path.read_bytes()
    header_end, start_end = seal_ends(data)[:2]
    seal = Seal(start_end + len(run), header_end, sessions, 0, zlib.crc32(run))
    overwrite(path, data[:start_end] + run + seal.pack())


def test_nonsense_under_a_good_seal_is_refused_or_read_but_never_crashes(path):
    run = messages.pack_events([10], [EVENTS]) + messages.pack_outcomes([DECISIONS], [SessionSummary(1, 2)])
    generator = random.Random(2)
    refused = 0
    tracemalloc.start()
    for _ in range(600):
        changed = bytearray(run)
        for _ in range(3):
            changed[generator.randrange(len(run))] = generator.choice([0, 1, 0x7F, 0xFF])
        with_sealed_run(path, changed, 1)
        try:
            list(Recording(path).entries())
        except InputError:
            refused += 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert refused > 100
    assert peak < 20 << 20


@pytest.mark.parametrize(
    ("run", "sessions", "cause"),
    [
        (messages.pack_events([2, 1], [[], []]), 2, "time goes backwards"),
        (messages.pack_events([1], [[]]) * 2, 2, "out of place"),
        (messages.pack_outcomes([[]], [None]), 0, "out of place"),
        (messages.pack_events([1], [[]]), 7, "counts other sessions"),
        (b"\0\0\0\0\xff\xff\xff\xff", 0, "not a valid message"),
        (load_schema("replay").ReplayEntry.new_message(event={}).to_bytes(), 0, "damaged"),
    ],
    ids=range(6),
)
def test_entries_that_break_the_rules_are_refused(path, run, sessions, cause):
    with_sealed_run(path, run, sessions)
    with pytest.raises(InputError, match=cause):
        list(Recording(path).entries())


def test_a_small_message_cannot_claim_a_long_list(path):
    """A list of structs that take no room costs one word, whatever its length."""
    honest = messages.pack_events([1], [[HostPush((HostSpec("", 0),) * 3)]])
    tag = (3 << 2).to_bytes(4, "little") + bytes([2, 0, 4, 0])
    assert honest.count(tag) == 1
    hostile = honest.replace(tag, (20_000 << 2).to_bytes(4, "little") + bytes(4))
    with_sealed_run(path, hostile + messages.pack_outcomes([DECISIONS * 2000], [None]), 1)
    with pytest.raises(InputError, match="not a valid message"):
        list(Recording(path).entries())


def test_a_file_that_cannot_be_replayed_says_why(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "text").write_text("job_id,submit\n")
    (tmp_path / "folder").mkdir()
    write(tmp_path / "newer", [replace(HEADER, format_version=99, product_version="9.0"), START[1]])
    write(tmp_path / "bare", [HEADER, quiet(1)])
    for name, cause in {
        "missing": "No such file",
        "pipe": "not a plain file",
        "text": "not an XCE recording",
        "folder": "holds no .replay file",
        "newer": "format 99, from XCE 9.0",
        "bare": "before its first snapshot",
    }.items():
        with pytest.raises(InputError, match=cause):
            Recording(tmp_path / name)


def test_a_replay_can_leave_out_the_snapshots_it_need_not_load(path):
    assert list(Recording(path).entries(periodic=False)) == ENTRIES[:4] + ENTRIES[5:]


def test_seeking_finds_the_latest_snapshot_and_decodes_nothing(path, monkeypatch):
    recording = Recording(path)
    with monkeypatch.context() as patch:
        patch.delattr(messages, "split_run")
        assert [recording.seek(sessions=n).sessions for n in range(5)] == [0, 0, 2, 3, 3]
        assert [recording.seek(now_ns=t).sessions for t in (-1, 9, 10, 19, 20)] == [0, 0, 2, 2, 3]
    assert list(recording.entries(recording.seek(sessions=2), periodic=False)) == ENTRIES[4:]


def test_memory_does_not_grow_with_the_file(tmp_path):
    def peak(batches):
        sessions = (Session(t, EVENTS[3:4], [], SessionSummary()) for t in range(batches * BATCH_SESSIONS))
        recording = Recording(write(tmp_path / f"{batches}.replay", [*START, *sessions]))
        tracemalloc.start()
        assert sum(1 for _ in recording.entries()) == batches * BATCH_SESSIONS + 3
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(12) < 1.3 * peak(3)


class TestSeveralFiles:
    FIRST = [*START, quiet(10), quiet(20)]

    def later(self, **changes):
        return SnapshotEntry(replace(SNAPSHOT, **{"sessions": SNAPSHOT.sessions + 2, "now_ns": 20} | changes))

    def test_consecutive_files_read_as_one(self, tmp_path):
        write(tmp_path / "1.replay", self.FIRST)
        write(tmp_path / "2.replay", [HEADER, self.later(), quiet(30)])
        recording = Recording(tmp_path)
        assert list(recording.entries()) == [*self.FIRST, self.later(), quiet(30), End()]
        assert list(recording.entries(periodic=False)) == [*self.FIRST, quiet(30), End()]
        assert (recording.sessions, recording.seek(now_ns=25).sessions) == (3, 2)
        assert list(recording.entries(recording.seek(sessions=2))) == [self.later(), quiet(30), End()]

    @pytest.mark.parametrize("changes", [{"sessions": 99, "now_ns": 25}, {"sessions": 0, "now_ns": 0}])
    def test_after_a_gap_or_a_restart_the_snapshot_must_be_loaded(self, tmp_path, changes):
        write(tmp_path / "1.replay", self.FIRST)
        write(tmp_path / "2.replay", [HEADER, self.later(**changes), quiet(30)])
        assert list(Recording(tmp_path).entries(periodic=False))[4].resync

    def test_files_out_of_order_or_overlapping_are_refused(self, tmp_path):
        first = write(tmp_path / "1.replay", self.FIRST)
        second = write(tmp_path / "2.replay", [HEADER, self.later(now_ns=10), quiet(20), quiet(30)])
        for paths in ([second, first], [first, first], [first, second]):
            with pytest.raises(InputError, match="oldest first"):
                list(Recording(paths).entries())

    def test_a_file_that_was_never_filled_is_left_out(self, tmp_path):
        write(tmp_path / "1.replay", self.FIRST)
        (tmp_path / "2.replay").touch()
        recording = Recording(tmp_path)
        assert list(recording.entries()) == [*self.FIRST, End()]
        assert "left out" in recording.warnings[0]
