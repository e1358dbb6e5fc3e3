import json
import re

import pytest

from xce.analysis import simulate
from xce.core.model.events import JobStateChange
from xce.core.model.specs import JobState
from xce.core.resreq import parse_resreq
from xce.errors import InputError
from xce.text.units import DAY_NS
from xce.text.units import SECOND_NS as S

DAY = "2030-05-17T"
USUAL = {
    "JobID": "7",
    "JobName": "job",
    "User": "ann",
    "Partition": "batch",
    "State": "COMPLETED",
    "Submit": DAY + "09:00:00",
    "Start": DAY + "10:00:00",
    "End": DAY + "10:01:00",
    "Elapsed": "00:01:00",
    "Timelimit": "01:00:00",
    "AllocCPUS": "4",
    "NNodes": "1",
}


def dump(*changes, without=(), separator="|"):
    rows = [USUAL | change for change in changes]
    columns = [column for column in rows[0] if column not in without]
    lines = [columns, *([row[column] for column in columns] for row in rows)]
    return "".join(separator.join(line) + "\n" for line in lines)


def in_all(job, resource):
    resreq = parse_resreq(job.resreq)
    usages = (usage for usage in resreq.rusage if usage.name == resource)
    return sum(usage.amount * (job.slots if usage.per_slot else resreq.span_count) for usage in usages)


@pytest.mark.parametrize("name", ["a|b", "a|b|COMPLETED|", "two\nlines"])
def test_a_name_may_hold_anything(load, name):
    assert load(dump({"JobName": name}, {"JobID": "8"})) == load(dump({}, {"JobID": "8"}))


@pytest.mark.parametrize("after", [{}, {"QOS": "normal", "ExitCode": "0:0"}])
@pytest.mark.parametrize("line", ["sbatch --wrap a\nb", "sbatch --wrap a | b | c\n\nd | e\nf"])
def test_a_command_line_may_run_over_lines(load, line, after):
    workload = load(dump({"SubmitLine": line, **after}, {"JobID": "8", "SubmitLine": "sbatch x", **after}))
    assert workload.jobs == load(dump(after, {"JobID": "8", **after})).jobs


def test_a_row_with_two_readings_is_refused_with_a_better_command(load):
    text = "JobID|JobName|User|Comment|Submit|Elapsed|NCPUS\n7|a|b|c|d|100|00:01:00|1\n"
    with pytest.raises(InputError, match=r"(?s)line 2 is ambiguous.*sacct -a -P"):
        load(text)


def test_a_row_that_is_cut_short_is_not_joined_to_the_next(load):
    header, first, second = dump({}, {"JobID": "8"}).splitlines()
    with pytest.raises(InputError, match=r"line 2: .*cut short"):
        load(f"{header}\n{first[:4]}\n{second}\n")


@pytest.mark.parametrize(
    "never",
    [
        {"Start": "None", "Timelimit": "Partition_Limit", "NodeList": ""},
        {"End": USUAL["Start"], "NodeList": "None assigned"},
    ],
)
def test_a_job_that_never_ran_waits_until_it_was_cancelled(load, never):
    cancelled = {"JobID": "8", "State": "CANCELLED by 1000", "Elapsed": "00:00:00"}
    workload = load(dump({"NodeList": "n1"}, cancelled | never))
    assert (workload.never_ran, workload.real_start_ns[1]) == ({8}, -1)
    assert [event for _, event in workload.events] == [JobStateChange(8, JobState.CANCELLED)]
    never_eligible = load(
        dump({"NodeList": "n1", "Eligible": ""}, cancelled | never | {"Eligible": "Unknown"})
    )
    assert (never_eligible.labels, never_eligible.skipped) == (["7"], {"cancelled before it started": 1})


def test_a_job_of_no_length_runs_for_a_second(load):
    assert load(dump({"End": USUAL["Start"], "Elapsed": "00:00:00"})).run_ns == [S]


@pytest.mark.parametrize(
    ("columns", "mem_mib"),
    [
        ({"NNodes": "2", "ReqMem": "2Gc"}, 8192),
        ({"NNodes": "2", "ReqMem": "2Gn"}, 4096),
        ({"NNodes": "2", "ReqMem": "0n"}, 0),
        ({"NNodes": "2", "ReqMem": "6G"}, 6144),
        ({"ReqMem": "2.93G"}, 3000),
        ({"AllocCPUS": "8", "ReqMem": "2147486648Mn", "ReqTRES": "cpu=8,mem=24000M"}, 24000),
        ({"AllocCPUS": "8", "ReqMem": "2147486648Mn"}, 24000),
    ],
)
def test_memory_in_every_spelling(load, columns, mem_mib):
    assert in_all(load(dump(columns)).jobs[0], "mem") == mem_mib


@pytest.mark.parametrize("gpus", ["gres/gpu=4,gres/gpu:a100=4", "gres/gpu:a100=3,gres/gpu:v100=1"])
def test_gpus_are_counted_once(load, gpus):
    (job,) = load(dump({"AllocTRES": f"cpu=4,energy=77,{gpus},gres/gpumem=80G,node=2"})).jobs
    assert (in_all(job, "gpus"), parse_resreq(job.resreq).span_count) == (4, 2)


@pytest.mark.parametrize("gres", ["gpu:2(IDX:0-1)", "gres:gpu:2", "gres/gpu=2", "gpu:a100=2,mps:100"])
def test_gpus_in_every_spelling(load, gres):
    assert in_all(load(dump({"ReqGRES": gres})).jobs[0], "gpus") == 2


def test_a_step_is_not_a_job(load):
    workload = load(dump({"State": "TIMEOUT"}, {"JobID": "7.batch", "State": "CANCELLED"}))
    assert (workload.labels, workload.outcomes, workload.skipped) == (["7"], {7: JobState.TIMEOUT}, {})


def test_an_id_in_two_years_is_two_jobs(load):
    workload = load(dump({}, {key: value.replace("2030", "2029") for key, value in USUAL.items()}))
    first, second = workload.jobs
    assert (workload.labels, second.submit_ns - first.submit_ns) == (["7", "7"], 365 * DAY_NS)
    assert first.id != second.id


def test_overlapping_dumps_count_a_run_once(load):
    workload = load(dump({"State": "RUNNING", "Elapsed": "00:00:09", "End": "Unknown"}) + dump({}))
    assert (workload.run_ns, workload.skipped) == ([60 * S], {"listed twice": 1})


def test_time_spent_suspended_is_not_run_time(load):
    assert load(dump({"End": DAY + "12:00:00", "Elapsed": "00:30:00"})).run_ns == [1800 * S]


@pytest.mark.parametrize("without", [(), ("Elapsed",)])
def test_the_night_the_clocks_go_back(load, without):
    ran_across = {"Submit": DAY + "02:40:00", "Start": DAY + "02:50:00", "End": DAY + "02:10:00"}
    waited_across = {
        "JobID": "8",
        "Submit": DAY + "02:55:00",
        "Start": DAY + "02:05:00",
        "End": DAY + "02:06:00",
    }
    workload = load(dump(ran_across | {"Elapsed": "00:20:00"}, waited_across, without=without))
    assert workload.run_ns == [1200 * S, 60 * S]
    waits = [start - job.submit_ns for job, start in zip(workload.jobs, workload.real_start_ns, strict=True)]
    assert waits == [600 * S, 0]


def test_a_range_of_tasks_keeps_its_throttle(load):
    workload = load(dump({"JobID": "9_[1-3,7%2]"}))
    assert workload.labels == ["9_1", "9_2", "9_3", "9_7"]
    starts = simulate(workload, slots=64).columns()["start"]
    assert [start - starts[0] for start in starts] == [0, 0, 60, 60]


def test_a_job_starts_no_sooner_than_it_was_eligible(load):
    workload = load(dump({"Eligible": DAY + "09:59:00"}))
    assert workload.real_start_ns[0] - workload.jobs[0].begin_ns == 60 * S


def test_fields_name_the_columns_of_a_dump_with_no_header(load):
    header, body = dump({"JobName": "start", "User": "user"}).split("\n", 1)
    assert load(body, fields=header.replace("|", ",")) == load(f"{header}\n{body}")
    with pytest.raises(InputError, match="--fields"):
        load(dump({}).split("\n", 1)[1])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (dump({}, without=["Submit"]), "needs the column Submit"),
        (dump({"Start": "Ystday 10:00"}), "SLURM_TIME_FORMAT"),
        (dump({"Elapsed": "long"}), "line 2: 'long' is not a Slurm duration"),
    ],
)
def test_what_is_missing_is_named_with_a_better_command(load, text, complaint):
    with pytest.raises(InputError, match=f"(?s){re.escape(complaint)}.*sacct -a -P"):
        load(text)


def test_fixed_width_output_that_cuts_values_short(load):
    layout = "{:<12} {:>9} {:>10} {:>10} {:>10} {:>5} \n".format
    text = layout("JobID", "User", "Submit", "Elapsed", "Timelimit", "NCPUS")
    text += layout(*("-" * width for width in (12, 9, 10, 10, 10, 5)))
    text += layout("12345678_10+", "annabell+", "1905238800", "1-00:00:00", "14-00:00:+", "2")
    text += layout("12345678_10+", "", "1905238800", "1-00:00:00", "", "2")
    workload = load(text)
    assert [(job.slots, job.limit_ns) for job in workload.jobs] == [(2, 14 * DAY_NS)]
    assert any("names are cut short" in assumption for assumption in workload.assumptions)
    with pytest.raises(InputError, match="line 4 does not line up"):
        load(text[:-22])


def test_json_with_numbers_as_objects(load):
    def number(value, infinite=False):
        return {"set": not infinite, "infinite": infinite, "number": value}

    amounts = [{"type": "cpu", "name": "", "count": 4}, {"type": "gres", "name": "gpu", "count": 2}]
    record = {
        "job_id": 12,
        "array": {"job_id": 9, "task_id": number(3), "task": ""},
        "state": {"current": ["FAILED"]},
        "time": {
            "submission": 100,
            "start": 110,
            "end": 170,
            "elapsed": 60,
            "limit": number(0, infinite=True),
        },
        "tres": {"allocated": amounts},
        "nodes": "n1",
    }
    workload = load(json.dumps({"jobs": [record]}))
    (job,) = workload.jobs
    assert (workload.labels, job.id, job.slots, job.limit_ns, in_all(job, "gpus")) == (["9_3"], 12, 4, 0, 2)


@pytest.mark.parametrize("flag", ["REQUEUED", "RESIZING"])
def test_json_keeps_a_run_whose_state_is_only_a_flag(load, flag):
    def record(state, start):
        return {
            "job_id": 12,
            "array": {"job_id": 0, "task_id": {"set": False, "infinite": False, "number": 0}, "task": ""},
            "state": {"current": state},
            "time": {"submission": start, "start": start, "end": start + 60, "elapsed": 60},
            "tres": {"allocated": [{"type": "cpu", "name": "", "id": 1, "count": 4}]},
            "nodes": "n1",
        }

    workload = load(json.dumps({"jobs": [record(["PENDING", flag], 100), record(["COMPLETED"], 200)]}))
    assert (workload.labels, workload.jobs[0].submit_ns, workload.skipped) == (["12"], 100 * S, {})
    assert workload.run_ns == [(120 if flag == "RESIZING" else 60) * S]


def test_hosts_are_as_large_as_their_busiest_moment(load):
    def run(job, nodes, cpus, partition="batch", hour="10"):
        times = {"Start": f"{DAY}{hour}:00:00", "End": f"{DAY}{hour}:01:00"}
        return {"JobID": job, "NodeList": nodes, "AllocCPUS": cpus, "Partition": partition, **times}

    runs = [run("1", "a", "4"), run("2", "a", "2"), run("3", "a", "5", hour="11")]
    runs.append(run("4", "b[1-2]", "16", "wide") | {"NNodes": "2"})
    workload = load(dump(*runs))
    assert {host.name: host.slots for host in workload.hosts} == {"a": 6, "b1": 8, "b2": 8}
    assert {queue.name: queue.hosts for queue in workload.config.queues} == {
        "batch": ("a",),
        "wide": ("b1", "b2"),
    }
    assert "inferred" in workload.cluster_note
    assert [(host.name, host.slots) for host in load(dump(*runs, without=["NodeList"])).hosts] == [
        ("pool", 22)
    ]
