import pytest
from msgspec.structs import replace

from tests.replay.recordings import ONE_SLOT, T0, at, job, record, record_mixed, rewrite, run_batch, starts
from xce.analysis import compare, grid, load_workload, simulate, wording
from xce.config.cluster import parse_cluster
from xce.core.engine import Core
from xce.core.model.events import (
    ConfigUpdate,
    HostClose,
    HostLoss,
    HostPush,
    JobsPush,
    JobStateChange,
    JobUpdate,
)
from xce.core.model.specs import HostSpec, JobState
from xce.errors import InputError
from xce.plugins import load_registry
from xce.recording.entries import SnapshotEntry
from xce.recording.reader import Recording
from xce.recording.recorder import Recorder
from xce.recording.writer import Writer
from xce.text.units import SECOND_NS


def run_s(workload):
    return {spec.id: run_ns // SECOND_NS for spec, run_ns in zip(workload.jobs, workload.run_ns, strict=True)}


def assumed(workload, words):
    return sum(count for text, count in workload.assumptions.items() if words in text)


def started(result):
    columns = result.columns()
    pairs = zip(columns["job_id"], columns["start"], strict=True)
    return {job_id: start - T0 // SECOND_NS for job_id, start in pairs if start is not None}


@pytest.mark.parametrize("troubled", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_a_simulated_recording_simulates_to_the_same_starts(tmp_path, seed, troubled):
    path = record_mixed(tmp_path / "in.replay", seed, troubled)
    workload = load_workload(path)
    result = simulate(workload, record=tmp_path / "again.replay")
    assert starts(tmp_path / "again.replay") == starts(path)
    assert result.schedule.start_ns == workload.real_start_ns


@pytest.mark.parametrize("seed", range(6))
def test_a_variant_and_a_branch_give_the_same_schedule(tmp_path, seed):
    path, settings = record_mixed(tmp_path / "in.replay", seed), ["hosts.slots=6", "resources.licence=3"]
    simulate(load_workload(path), settings=settings, record=tmp_path / "variant")
    run_batch(path, tmp_path / "branch", f"+0 set {' '.join(settings)}")
    assert starts(tmp_path / "variant") == starts(tmp_path / "branch") != starts(path)


def test_jobs_from_before_the_recording_keep_their_place_and_are_counted(tmp_path):
    jobs = [job(1, 0, 10), job(2, 1, 100), job(3, 2, 30), job(4, 20, 5), job(5, 30, 5), job(6, 40, 5)]
    header, *entries = Recording(record(tmp_path / "whole", ONE_SLOT, jobs)).entries()
    with Writer(tmp_path / "late.replay") as writer:
        cut = [index for index, entry in enumerate(entries) if isinstance(entry, SnapshotEntry)][2]
        for entry in (header, *entries[cut:]):
            writer.write(entry)
    workload = load_workload(tmp_path / "late.replay")
    assert run_s(workload) == {2: 100, 3: 30, 4: 5, 5: 5, 6: 5}
    assert (assumed(workload, "already ran"), assumed(workload, "already waited")) == (1, 4)
    simulate(workload, record=tmp_path / "again.replay")
    assert starts(tmp_path / "again.replay") == {2: 10, 3: 110, 4: 140, 5: 145, 6: 150}


def test_jobs_that_never_started_or_ended_are_given_a_run_time_and_counted(tmp_path):
    jobs = [job(1, 0, 7), job(2, 1, 100, 500), job(3, 2, 30, 60), job(4, 3, 30), job(5, 20, 1, held=True)]
    path = rewrite(record(tmp_path / "whole", ONE_SLOT, jobs), tmp_path / "cut.replay", 6, summary=None)
    workload = load_workload(path)
    assert run_s(workload) == {1: 7, 2: 500, 3: 60, 4: 7}
    assert (assumed(workload, "still ran"), assumed(workload, "never started")) == (1, 2)
    assert workload.skipped == {"still held when the recording ended": 1}


def test_what_people_did_during_the_recording_happens_again(tmp_path):
    jobs = [job(1, 0, 10), job(2, 1, 10), job(3, 2, 10, held=True), job(4, 3, 10, after_any=(2,))]
    events = [(5, JobStateChange(2, JobState.CANCELLED)), (50, JobUpdate(3, held=False))]
    workload = load_workload(record(tmp_path / "in.replay", ONE_SLOT, jobs, events, {1: JobState.FAILED}))
    assert (workload.skipped, workload.outcomes) == ({}, {1: JobState.FAILED})
    comparison = compare(workload, grid(workload, slots=[1, 2]), detail=True)
    same, wider = comparison.results
    assert (started(same), started(wider)) == ({1: 0, 3: 50, 4: 10}, {1: 0, 2: 1, 3: 50, 4: 5})
    assert same.columns()["state"] == wider.columns()["state"] == ["failed", "cancelled", "done", "done"]
    assert wider.columns()["end"][1] == at(5) // SECOND_NS
    note = "Cancelled 1: they were still waiting when the real ones were cancelled [1 slots]"
    assert note in wording.notes(comparison)
    assert started(simulate(workload, load=2)) == {1: 0, 3: 25, 4: 10}


def test_a_host_keeps_its_outages_whatever_its_size_and_other_hosts_have_none(tmp_path):
    outage = [(5, HostLoss("a")), (40, HostPush((HostSpec("a", 1),)))]
    jobs = [job(1, 0, 10), job(2, 1, 10), job(3, 20, 10), job(4, 20, 10)]
    workload = load_workload(record(tmp_path / "in.replay", ONE_SLOT, jobs, outage))
    comparison = compare(workload, grid(workload, settings=["hosts.slots=2"]), runs=1)
    assert started(comparison.results[0]) == {1: 0, 2: 1, 3: 40, 4: 40}
    assert comparison.results[0].columns()["state"] == ["lost", "lost", "done", "done"]
    assert wording.notes(comparison) == [
        "Outages of hosts are as in the history",
        "Lost 1 more than in the history: their host went down while they ran [hosts.slots=2]",
    ]
    pool = simulate(workload, slots=2)
    assert started(pool) == {1: 0, 2: 1, 3: 20, 4: 20}
    assert "outages of hosts that this cluster lacks are left out" in pool.schedule.assumptions


def test_a_host_is_there_from_when_it_joined_and_as_large_as_it_then_was(tmp_path):
    joins = [(30, HostPush((HostSpec("b", 1),))), (60, HostPush((HostSpec("a", 2),)))]
    path = record(tmp_path / "in.replay", ONE_SLOT, [job(n, 0, 100) for n in (1, 2, 3)], joins)
    assert started(simulate(load_workload(path))) == starts(path) == {1: 0, 2: 30, 3: 60}


@pytest.mark.parametrize("outage", [HostLoss("a"), HostClose("a")])
@pytest.mark.parametrize("when", [5, 10])
def test_a_slower_variant_does_not_lose_its_jobs_to_the_end_of_the_recording(tmp_path, outage, when):
    toml = '[queues.normal]\nhosts = "a"\n[queues.b]\nhosts = "b"\n[hosts.a]\nslots = 3\n[hosts.b]\nslots = 1'
    jobs = [job(1, 0, 5), job(2, 0, 4), job(3, 0, 10, queue="b"), job(4, 0, 4)]
    workload = load_workload(record(tmp_path / "in.replay", toml, jobs, [(when, outage)]))
    result = simulate(workload, settings=["hosts.a.slots=1"])
    assert started(result) == ({1: 0, 2: 10, 3: 0, 4: 14} if when == 5 else {1: 0, 2: 5, 3: 0, 4: 9})
    assert result.columns()["state"] == ["done"] * 4


def test_the_config_changes_when_it_did_except_in_what_the_variant_sets(tmp_path):
    later = parse_cluster('[scheduler]\njob_pick_plugin = "builtin_sjf"\n[queues.normal]\n[queues.new]', "")
    jobs = [job(1, 0, 10), job(2, 1, 30, 30), job(3, 2, 5, 5), job(4, 90, 1, queue="new")]
    workload = load_workload(
        record(tmp_path / "in.replay", ONE_SLOT, jobs, [(5, ConfigUpdate(later.config))])
    )
    fcfs, sjf = {1: 0, 2: 10, 3: 40, 4: 90}, {1: 0, 3: 10, 2: 15, 4: 90}
    assert started(simulate(workload)) == started(simulate(workload, backfill="none")) == sjf
    assert started(simulate(workload, picker="builtin_fcfs")) == fcfs
    assert started(simulate(workload, parse_cluster(ONE_SLOT, ""))) == fcfs
    assert simulate(workload, settings=["queues.new.max_time=0.5"]).columns()["state"][3] == "timeout"


def record_with_a_gap(path, before, after):
    """Record one session on the first jobs, at 1 s, and after a fresh start one on the others, at 20 s."""
    registry = load_registry()
    cores = Core(registry), Core(registry)
    for core, specs in zip(cores, (before, after), strict=True):
        core.push_events([HostPush((HostSpec("a", 1),)), JobsPush(specs)])
    with Recorder(path, cores[0], registry, "live") as recorder:
        recorder.observe(at(1), [], list(cores[0].go(at(1))))
        recorder.resync(cores[1])
        recorder.observe(at(20), [], list(cores[1].go(at(20))))
    return load_workload(path)


def test_a_job_that_was_released_while_no_scheduler_recorded_is_released_then(tmp_path):
    spec, _ = job(1, 0, 10)
    workload = record_with_a_gap(tmp_path / "in.replay", (replace(spec, held=True),), (spec,))
    assert started(simulate(workload)) == {1: 20}


def test_a_child_runs_after_a_parent_that_ran_while_no_scheduler_recorded(tmp_path):
    (parent, _), (child, _) = job(1, 0, 10, held=True), job(2, 0, 10)
    workload = record_with_a_gap(tmp_path / "in.replay", (parent, replace(child, after=(1,))), (child,))
    result = simulate(workload, picker="builtin_fairshare")
    assert (started(result), result.columns()["state"]) == ({2: 20}, ["cancelled", "done"])


def test_a_job_does_not_wait_for_a_parent_that_was_still_held(tmp_path):
    jobs = [job(1, 0, 10, held=True), job(2, 1, 5, 5, after=(1,))]
    workload = load_workload(record(tmp_path / "in.replay", ONE_SLOT, jobs))
    assert (started(simulate(workload)), assumed(workload, "job that is skipped")) == ({2: 1}, 1)


def test_a_job_still_waits_for_a_parent_that_was_cancelled_for_its_own(tmp_path):
    jobs = [job(1, 0, 60), job(2, 1, 5, after=(1,)), job(3, 2, 5, after_any=(2,))]
    path = record(tmp_path / "in.replay", "[hosts.a]\nslots = 2", jobs, outcomes={1: JobState.FAILED})
    simulate(load_workload(path), record=tmp_path / "again.replay")
    assert starts(tmp_path / "again.replay") == starts(path) == {1: 0, 3: 60}


def test_a_folder_of_consecutive_recordings_is_one_workload(tmp_path):
    record(tmp_path / "1.replay", ONE_SLOT, [job(1, 0, 10)])
    record(tmp_path / "2.replay", ONE_SLOT, [job(2, 50, 20)])
    assert run_s(load_workload(tmp_path)) == {1: 10, 2: 20}


def test_a_recording_with_no_job_is_refused(tmp_path):
    with pytest.raises(InputError, match="no job to simulate"):
        load_workload(record(tmp_path / "in.replay", ONE_SLOT, [], [(5, HostClose("a"))]))


def test_a_pool_ignores_requests_for_hosts_and_memory_but_counts_licences(tmp_path):
    toml = '[resources]\nlicence = 1\n[hosts."n[1-2]"]\nslots = 2\nmem = "8G"'
    resreq = "span[ptile=1] rusage[mem=1G, licence=1]"
    path = record(tmp_path / "in.replay", toml, [job(n, 0, 10, slots=2, resreq=resreq) for n in (1, 2)])
    assert simulate(load_workload(path), slots=4).columns()["wait"] == [0, 10]
