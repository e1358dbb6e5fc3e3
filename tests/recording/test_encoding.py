import os
import subprocess
import sys
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.values import DECISIONS, EVENTS, SNAPSHOT
from xce.core.model.decisions import Decision, Dispatch
from xce.core.model.events import Event, JobsPush
from xce.core.model.grants import Grants
from xce.core.model.specs import HostGrant, JobSpec
from xce.recording.encoding import batches, messages
from xce.recording.entries import SnapshotEntry

SCHEMA = messages.load_schema("core")


def round_trip(struct, batch, value):
    builder = struct.new_message()
    batch.write(builder, value)
    with struct.from_bytes(builder.to_bytes()) as reader:
        return batch.read(reader)


def test_the_samples_cover_every_kind():
    assert set(map(type, EVENTS)) == set(get_args(Event))
    assert set(map(type, DECISIONS)) == set(get_args(Decision))


@given(st.lists(st.sampled_from(EVENTS)))
def test_events_come_back_equal_and_in_order(batch):
    back = round_trip(SCHEMA.EventBatch, batches.EVENTS, batch)
    assert repr(back) == repr(batch)  # which tells True from 1, and a state from its name


@given(st.lists(st.sampled_from(DECISIONS)))
def test_decisions_come_back_equal_and_in_order(batch):
    back = round_trip(SCHEMA.DecisionBatch, batches.DECISIONS, batch)
    assert repr(back) == repr(batch)


def test_a_snapshot_comes_back_equal():
    entry = SnapshotEntry(SNAPSHOT, resync=True)
    parts = messages.split_run(b"".join(messages.pack_snapshot(entry)))
    assert messages.read_snapshot(next(parts).snapshot, parts) == entry


few = st.integers(0, 2)
jobs = st.builds(
    JobSpec,
    id=few,
    submit_ns=few,
    user=st.sampled_from(["", "a", "é\0"]),
    held=st.booleans(),
    after=st.lists(few, max_size=2).map(tuple),
)


@given(st.lists(st.lists(jobs, max_size=3), max_size=3))
def test_columns_that_are_empty_equal_or_mixed_come_back(pushes):
    batch = [JobsPush(tuple(push)) for push in pushes]
    assert round_trip(SCHEMA.EventBatch, batches.EVENTS, batch) == batch


@pytest.mark.parametrize(
    "batch",
    [
        {"kinds": "X"},
        {"kinds": "O"},
        {"kinds": "SSS", "stateChanges": {"jobId": [1, 2], "state": ["done"]}},
        {"kinds": "S", "stateChanges": {"jobId": [1], "state": ["asleep"]}},
        {"kinds": "SS", "stateChanges": {"jobId": [1, 2], "state": ["done", "lost"], "stateIndex": [0, 2]}},
        {"kinds": "J", "jobsPushes": {"jobs": {"id": [1]}, "jobsCounts": [4_000_000_000]}},
    ],
)
def test_a_batch_that_contradicts_itself_is_refused(batch):
    with pytest.raises(ValueError):
        batches.EVENTS.read(SCHEMA.EventBatch.new_message(**batch).as_reader())


def wide(names, *sets):
    names = tuple(sorted(names, reverse=True))
    runs = [(HostGrant(names[hosts.bit_length() - 1], 4, 9, (0,)), hosts) for hosts in sets]
    return Dispatch(1, 1, 0, Grants(names, [*runs, (HostGrant(names[0], 1), 0)]))


@given(
    st.sampled_from(["n{}", "r{0}n{0:03}", "a b{}", "n[{}]", "é{}"]),
    st.lists(st.lists(st.integers(1, (1 << 70) - 1), max_size=2), max_size=3),
)
def test_sets_of_hosts_come_back_whatever_their_names(pattern, jobs):
    batch = [wide(map(pattern.format, range(70 + at % 2)), *sets) for at, sets in enumerate(jobs)] + DECISIONS
    back = round_trip(SCHEMA.DecisionBatch, batches.DECISIONS, batch)
    assert repr(back) == repr(batch)
    assert back == batch


def test_a_job_on_a_thousand_hosts_takes_a_few_hundred_bytes():
    message = SCHEMA.DecisionBatch.new_message()
    batches.DECISIONS.write(message, [wide((f"node{n}" for n in range(5832)), (1 << 1100) - 1 << 4000)])
    assert len(message.to_bytes()) < 500
    assert len(batches.DECISIONS.read(message.as_reader())[0].shares) == 1101


@pytest.mark.parametrize(
    ("cluster", "ranges"), [("n[1-4]", [0, 5]), ("n[1-4]", [2, 1]), ("n[1-4]", [1]), ("n[1-999999]", [0, 1])]
)
def test_ranges_that_are_not_within_a_cluster_are_refused(cluster, ranges):
    shares = {
        "slots": [1],
        "host": ["n1"],
        "cluster": cluster,
        "ranges": ranges,
        "rangesCounts": [len(ranges)],
    }
    batch = {"kinds": "D", "dispatches": {"jobId": [1], "shares": shares, "sharesCounts": [1]}}
    with pytest.raises(ValueError, match=r"ranges|limit"):
        batches.DECISIONS.read(SCHEMA.DecisionBatch.new_message(**batch).as_reader())


IN_A_DELETED_FOLDER = """
import os

import capnp, xce.recording.encoding.batches

before = os.stat(".").st_ino, dict(os.environ)
os.rmdir(os.getcwd())
import xce.recording.encoding.messages
assert (os.stat(".").st_ino, dict(os.environ)) == before
"""


def test_schemas_load_quietly_in_a_deleted_working_directory(tmp_path):
    command, env = [sys.executable, "-c", IN_A_DELETED_FOLDER], os.environ | {"PWD": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
