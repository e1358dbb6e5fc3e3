from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.replay.recordings import ONE_SLOT, at, job, record, rewrite, run_batch, sessions, starts
from xce.core.model.events import JobsPush, JobStateChange, LimitChange
from xce.core.model.specs import JobSpec, JobState
from xce.errors import InputError
from xce.pickers.registry import factory_of
from xce.plugins import load_registry
from xce.recording.history import History
from xce.recording.reader import Recording
from xce.replay.story import remedies
from xce.replay.story.telling import tell_story
from xce.text.units import SECOND_NS

GPU_HOST = "[hosts.g]\nslots = 32\ngpus = 4\n"


def told(path, job_id):
    return [" ".join(line.split()) for line in tell_story(str(path), job_id, load_registry())]


def holders(lines):
    first = lines.index("Who held what it needed") + 1
    return lines[first : lines.index("", first)]


def test_blockers_are_ranked_by_the_resource_that_was_lacking(tmp_path):
    jobs = [
        job(1, 0, 100, slots=20, user="wide"),
        job(2, 0, 100, slots=2, user="part", resreq="rusage[gpus=0.5]"),
        job(3, 0, 100, user="many", resreq="rusage[gpus=3]"),
        job(4, 10, 5, resreq="rusage[gpus=1]"),
    ]
    lines = told(record(tmp_path / "in", GPU_HOST, jobs), 4)
    assert holders(lines) == ["JOB USER QUEUE GPUS FOR", "3 many normal 3 1m30s", "2 part normal 0.5 1m30s"]


def test_a_limit_names_what_filled_it_and_a_higher_one_is_a_remedy(tmp_path):
    toml = GPU_HOST + "[qos.std]\nmax_per_user = { gpus = 2 }"
    two = {"user": "ann", "qos": "std", "resreq": "rusage[gpus=2]"}
    lines = told(record(tmp_path / "in", toml, [job(1, 0, 100, **two), job(2, 10, 5, **two)]), 2)
    assert holders(lines) == ["JOB USER QUEUE GPUS FOR", "1 ann normal 2 1m30s"]
    assert "1m30s set qos.std.max_per_user.gpus=4" in lines


def test_a_reservation_is_an_alternative_event_and_lifting_it_a_remedy(tmp_path):
    path = record(tmp_path / "in", ONE_SLOT, [job(1, 0, 10, 10), job(2, 5, 60, 60), job(3, 6, 5, 5)])
    run_batch(path, tmp_path / "out", "+1 reserve upgrade hosts=a start=+30 duration=70 'note=new disks'")
    assert starts(tmp_path / "out") == {1: 0, 3: 10, 2: 100}
    assert not run_batch(tmp_path / "out", verify=True).diverged
    assert "1m30s unreserve upgrade" in told(tmp_path / "out", 2)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("reserve x hosts=b duration=1h", "no host 'b'"),
        ("reserve x start=+1h end=+10", "must come after"),
        ("reserve x projects=p duration=1h", "not a project"),
        ("reserve x", "say when it ends"),
        ("unreserve x", "no reservation 'x'"),
        ("outage a", "say how long"),
        ("submit runtime=1 qos=x", "no QOS 'x'"),
    ],
)
def test_a_bad_line_is_refused(tmp_path, line, words):
    with pytest.raises(InputError, match=f"line 1: .*{words}"):
        run_batch(record(tmp_path / "in", ONE_SLOT, [job(1, 0, 10)]), events=f"+1 {line}")


def test_a_job_in_two_queues_that_is_extended_is_told_and_branched_as_it_ran(tmp_path):
    toml = ONE_SLOT + "\n[queues.x]\n[queues.y]\npriority = 1"
    jobs = [job(1, 0, 10), job(2, 1, 80, 50, queue="x,y"), job(3, 2, 5)]
    path = record(tmp_path / "in", toml, jobs, [(30, LimitChange(2, 90 * SECOND_NS))])
    steps = [line.split(" ", 3)[-1] for line in told(path, 2)[4:9]]
    assert steps[2:] == ["started on a (1 slot), in queue y", "time limit changed to 1m30s", "done"]
    assert holders(told(path, 3))[1] == "2 - y 1 1m20s"
    run_batch(path, tmp_path / "out", "+0 open-host a")
    assert starts(tmp_path / "out") == starts(path) == {1: 0, 2: 10, 3: 90}


def test_a_job_that_is_requeued_after_it_failed_has_one_story(tmp_path):
    jobs = [job(1, 0, 10), job(2, 1, 100), job(3, 50, 5)]
    path = record(tmp_path / "0", ONE_SLOT, jobs, outcomes={1: JobState.FAILED})
    for number, session in enumerate(sessions(path), 1):  # job 3 becomes the next attempt of job 1
        events = [
            JobsPush((JobSpec(1, at(0), attempt=1),))
            if event == JobsPush((jobs[2][0],))
            else JobStateChange(1, JobState.DONE)
            if event == JobStateChange(3, JobState.DONE)
            else event
            for event in session.events
        ]
        decisions = [
            replace(one, job_id=1, **({"attempt": 2} if hasattr(one, "attempt") else {}))
            if one.job_id == 3
            else one
            for one in session.decisions
        ]
        path = rewrite(path, tmp_path / str(number), number, events=events, decisions=decisions)
    lines = told(path, 1)
    assert lines[1] == "It waited 1m, ran 5s, and is done."
    assert [line.split()[3] for line in lines[4:11]] == [
        *("submitted", "started", "failed", "requeued", "pending", "started", "done")
    ]
    assert "1m add-host extra like=a" in lines
    history = History(Recording(path))
    assert history.jobs[1].arrival_ns == at(50) and "requeued" in history.run_ns(history.jobs[1])[1]


def test_an_owner_hears_of_no_file(tmp_path):
    with pytest.raises(InputError, match="cannot be read") as caught:
        told(tmp_path, 1)
    assert str(tmp_path) not in str(caught.value)
    record(tmp_path / "a.replay", ONE_SLOT, [job(1, 0, 10)])
    with pytest.raises(InputError, match="there is no job 2"):
        told(tmp_path, 2)


def test_a_change_that_is_too_slow_to_try_is_named_and_the_others_are_tried(tmp_path, monkeypatch):
    cpu_s = [0]

    def glacial(job):
        cpu_s[0] += 60
        return 0

    monkeypatch.setattr(remedies, "time", SimpleNamespace(process_time=lambda: cpu_s[0]))
    registry = load_registry()
    registry.add("glacial", factory_of(glacial))
    path = record(tmp_path / "in", ONE_SLOT, [job(1, 0, 100), job(2, 10, 5)])
    lines = tell_story(str(path), 2, registry)
    assert lines[-1] == "  Too slow to try: picker glacial"
    assert any(line.split() == ["1m30s", "add-host", "extra", "like=a"] for line in lines)
