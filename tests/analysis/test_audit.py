"""Audits of small histories whose causes are known, and of the example with its untold ones."""

import json
import subprocess
import sys
from functools import partial

import pytest

from tests.manual import ROOT, blocks, commands, run_page
from xce.analysis import audit, audit_job, load_workload, narrowed, simulate
from xce.errors import InputError

EXAMPLES = ROOT / "examples/history"
HEADER = "JobID|User|QOS|Submit|Eligible|Start|End|Timelimit|AllocCPUS|NodeList|State"
TWO_HOSTS = '[hosts."a,b"]\nslots = 4\n'
T0 = 1_900_000_000
H = 3600


def job(label, submit, start, end, slots=4, nodes="a", user="ann", qos="", **more):
    times = [T0 + at for at in (submit, more.get("eligible", submit), start, end)]
    cells = [label, user, qos, *times, "{}:{:02}:00".format(*divmod((end - start) // 60, 60)), slots, nodes]
    return "|".join(map(str, [*cells, more.get("state", "COMPLETED")]))


@pytest.fixture
def site(load, load_cluster):
    return lambda jobs, toml=TWO_HOSTS: (load("\n".join([HEADER, *jobs])), load_cluster(toml))


@pytest.fixture
def xce_audit(xce_simulate):
    return partial(xce_simulate, command="audit")


def shares(found):
    return {each.subject or each.cause: round(each.share, 2) for each in found.shares if each.share > 0.005}


FULL = [job(1, 0, 0, H), job(2, 0, 0, H, nodes="b")]
DOWN = f'[simulation.outages.x]\nhosts = "b"\nstart = {T0}\nend = {T0 + H}\n'
STORIES = {
    "busy": ([*FULL, job(3, 0, H, 2 * H)], "", {"busy": 1}),
    "order": (
        [job(1, 0, 0, H), job(2, 0, H, 2 * H, 8, "a,b"), job(3, 0, 2 * H, 4 * H, nodes="b")],
        "",
        {"busy": 0.67, "order": 0.33},
    ),
    "limit": (
        [job(1, 0, 0, H), job(2, 0, H, 2 * H)],
        "[queues.normal]\nmax_per_user = { jobs = 1 }\n",
        {"queues.normal.max_per_user.jobs": 1},
    ),
    "reservation": (
        [job(1, 0, H, 2 * H)],
        f"[reservations.power]\nstart = {T0 + 1800}\nend = {T0 + H}\n",
        {"power": 1},
    ),
    "outage": ([job(1, 0, 0, 2 * H), job(2, 0, H, 2 * H, nodes="b")], DOWN, {"outage": 1}),
    "an outage only for those that its hosts would hold": (
        [job(1, 0, 0, H), job(2, 0, H, 2 * H, nodes="b"), job(3, 0, H, 2 * H)],
        DOWN,
        {"outage": 0.5, "busy": 0.5},
    ),
    "begin": ([job(1, 0, H, 2 * H, eligible=H)], "", {"dependency": 1}),
    "a lost run, which holds its host": (
        [job(1, 0, 0, H, state="NODE_FAIL"), FULL[1], job(3, 0, H, 2 * H, nodes="b"), job(1, H, H, 2 * H)],
        "",
        {"requeue": 0.5, "busy": 0.5},
    ),
    "nothing": ([job(number, 0, H, 2 * H, 1) for number in range(1, 4)], "", {"unexplained": 0.99}),
    "idle hosts are not busy, however many jobs wait": (
        [job(number, 0, 10 * H, 11 * H, nodes="ab"[number % 2]) for number in range(1, 7)],
        "",
        {"unexplained": 1},
    ),
    "an uneven job leaves what a later one really took": (
        [job(1, 0, 0, 2 * H, 5, "a,b"), job(2, 0, H, 2 * H, 3, "a")],
        "",
        {"unexplained": 0.99},
    ),
}


@pytest.mark.parametrize("name", STORIES)
def test_waiting_is_put_down_to_its_cause(site, name):
    jobs, toml, expected = STORIES[name]
    found = audit(*site(jobs, toml + TWO_HOSTS))
    assert shares(found) == pytest.approx(expected, abs=0.011)
    assert sum(share.waited_s for share in found.shares) == pytest.approx(found.waited_s)
    assert not found.findings and found.check is None


def test_a_history_with_no_waiting_has_no_shares(site):
    found = audit(*site(FULL))
    assert (found.jobs, found.waited_s, found.shares, found.unexplained) == (2, 0, [], 0)


def in_turns(user, first_id, at_once, since=0):
    """Twelve jobs of one slot, of which so many run at a time."""
    starts = [since + number // at_once * H for number in range(12)]
    return [job(first_id + at, since, start, start + H, 1, user=user) for at, start in enumerate(starts)]


def test_a_limit_is_proposed_with_its_evidence_and_then_explains_the_waits(site):
    found = audit(*site(in_turns("ann", 1, 2)))
    [finding] = found.findings
    assert finding.value == "queues.normal.max_per_user.jobs=2"
    assert (finding.facts["jobs"], finding.facts["releases"]) == (10, 5)
    assert found.unexplained > 0.99 and found.shares_with_findings[0].share > 0.99


def test_a_level_that_another_user_passes_is_no_limit_for_each_user(site):
    workload, cluster = site(in_turns("bob", 1, 4)[:4] + in_turns("ann", 20, 2, since=20 * H))
    found = audit(workload, cluster)
    assert found.unexplained > 0.99 and not found.findings
    assert audit(narrowed(workload, begin="10h"), cluster).settings == ["queues.normal.max_per_user.jobs=2"]


def test_jobs_that_do_not_start_when_use_falls_show_no_limit(site):
    late = [job(at + 1, 0, at * 2 * H, at * 2 * H + H, 1) for at in range(12)]
    assert not audit(*site(late)).findings


def test_a_dispatch_delay_is_proposed_unless_it_is_known(site):
    workload, cluster = site([job(at + 1, at * H, at * H + 120, at * H + 720) for at in range(30)])
    found = audit(workload, cluster)
    assert [(each.option, each.value) for each in found.findings] == [("--start-delay", "120s")]
    assert found.unexplained > 0.9 and found.shares_with_findings[0].cause == "dispatch"
    assert not audit(workload, cluster, start_delay="2m").findings


def test_preemption_is_proposed_only_for_runs_that_slurm_calls_preempted(site):
    def history(state):
        for at in range(0, 40 * H, 10 * H):
            yield job(at + 1, at, at, at + H, 8, "a,b", qos="low", state=state)
            yield job(at + 2, at + H, at + H, at + 2 * H, 8, "a,b", qos="high")
            yield job(at + 1, at + H, at + 2 * H, at + 3 * H, 8, "a,b", qos="low")

    assert audit(*site(history("PREEMPTED"))).settings == ['qos.high.preempts=["low"]']
    assert not audit(*site(history("REQUEUED"))).findings


def test_a_stall_is_an_outage_if_jobs_ran_into_it(site):
    waiting = [job(at + 2, H, 3 * H, 4 * H, 1, "b", user=f"u{at}") for at in range(4)]
    [finding] = audit(*site([job(1, 0, 0, 5 * H), *waiting])).findings
    assert (finding.kind, finding.facts["hosts"], finding.facts["end"]) == ("outage", "a,b", T0 + 3 * H)


def test_a_jobs_story_names_who_was_in_its_way(site):
    jobs = [job(1, 0, 0, H), job("2_7", 0, H, 2 * H, 8, "a,b", "bob"), job(3, 0, 2 * H, 4 * H, nodes="b")]
    workload, cluster = site(jobs)
    story = audit_job(workload, 3, cluster).summary()
    assert [(each["start"] - T0, each["cause"]) for each in story["spells"]] == [(0, "order"), (H, "busy")]
    assert story["held_by"] == story["left_room_for"] == [{"job_id": "2_7", "user": "bob", "for_s": H}]
    assert story["runs"] == [{"start": T0 + 2 * H, "end": T0 + 4 * H, "hosts": "b", "outcome": "done"}]
    for label, words in [("2", "ask about one of 2_7"), ("9", "there is no job '9'")]:
        with pytest.raises(InputError, match=words):
            audit_job(workload, label, cluster)


def test_a_story_names_hosts_as_slurm_takes_them(xce_audit, save):
    save("\n".join([HEADER, job(1, 0, 60, H, 8, "a,b")]))
    assert "started on a,b\n" in xce_audit("input", 1).stdout


def test_a_story_marks_a_cause_that_is_only_proposed(site):
    workload, cluster = site(in_turns("ann", 1, 2))
    story = audit_job(workload, 12, cluster)
    assert story.waited_s == 5 * H and story.spells[0].proposed and story.findings[0].facts["most"] == 2
    known = audit_job(workload, 12, cluster, settings=[story.findings[0].value])
    assert known.spells[0].cause == "limit" and not known.spells[0].proposed and not known.findings


def test_only_the_period_is_measured(site):
    workload, cluster = site([*FULL, job(3, 0, H, 2 * H), job(4, 5 * H, 7 * H, 8 * H)])
    assert shares(audit(narrowed(workload, end="4h"), cluster)) == {"busy": 1}
    assert shares(audit(narrowed(workload, begin="4h"), cluster)) == {"unexplained": 1}


def test_the_scheduler_places_jobs_whose_hosts_are_unknown(site):
    jobs = [job(1, 0, 0, H, 3, ""), job(2, 0, 0, H, 3, ""), job(3, 0, H, 2 * H, 2, "")]
    found = audit(*site(jobs))
    assert found.hosts_guessed and shares(found) == {"busy": 1}  # on one pool of 8 slots it would have fitted


def test_histories_that_cannot_be_audited_are_refused(site, workload_of, tmp_path):
    with pytest.raises(InputError, match="no place on this cluster"):
        audit(*site(FULL, '[hosts."x,y"]\nslots = 4'))
    with pytest.raises(InputError, match="set twice"):
        audit(*site(FULL), settings=["backfill=none", "backfill=easy"])
    plain = workload_of("job_id,submit,runtime", "1,0,10")
    with pytest.raises(InputError, match="does not say when"):
        audit(plain)
    simulate(plain, record=tmp_path / "run.replay")
    with pytest.raises(InputError, match="a recording holds its own reasons"):
        audit(load_workload(tmp_path / "run.replay"))


def test_names_cannot_command_a_terminal_or_a_shell(xce_audit, save):
    save("\n".join([HEADER, *(row.replace("ann|", "\x1b[2Jann|$(x)") for row in in_turns("ann", 1, 2))]))
    save(TWO_HOSTS, "site.toml")
    for arguments in ([], ["12"]):
        assert "\x1b" not in (text := xce_audit("input", *arguments, "--cluster", "site.toml").stdout)
        assert arguments or """--set 'qos."$(x)".max_per_user.jobs=2'""" in text


def test_the_untold_causes_of_the_example_are_found_and_simulate_takes_them(xce_audit, xce_simulate):
    given = [EXAMPLES / "untold.txt", "--cluster", EXAMPLES / "slurm.conf", "--json"]
    found = json.loads(xce_audit(*given).stdout)
    limit, maintenance, outage = (finding["facts"] for finding in found["findings"])
    assert (limit["key"], limit["most"]) == ("queues.batch.max_per_user.jobs", 16)
    assert [maintenance["start"], maintenance["end"]] == pytest.approx([1738832400, 1738846800], abs=600)
    assert outage["hosts"] == "gpu02"
    assert [outage["start"], outage["end"]] == pytest.approx([1738663200, 1738771200], abs=H)
    before, after = (fit["error_by_job_s"] for fit in found["check"]["fits"])
    assert after < before / 3

    def error_s(*arguments):
        return json.loads(xce_simulate(*arguments, "--json", "--runs", 1).stdout)[0]["mean_start_error_s"]

    saved = json.loads(xce_audit(*given, "--write-cluster", "found.toml").stdout)["command"]
    assert "--set" not in saved
    assert error_s(*found["command"][2:]) == error_s(*saved[2:]) < error_s(*given[:3]) / 3


def test_the_command_to_simulate_keeps_the_period_that_a_limit_was_found_in(xce_audit, save):
    save("\n".join([HEADER, *in_turns("bob", 1, 4)[:4], *in_turns("ann", 20, 2, since=20 * H)]))
    save(TWO_HOSTS, "site.toml")
    found = json.loads(xce_audit("input", "--cluster", "site.toml", "--from", "10h", "--json").stdout)
    assert " ".join(found["command"]).endswith("--set queues.normal.max_per_user.jobs=2 --from 10h")


def test_the_later_part_has_no_say_in_the_causes_that_are_tested_on_it(site):
    easy = [job(at + 1, at * H, at * H, at * H + 600, 1) for at in range(80)]
    late = [row for day in range(3) for row in in_turns("ann", 100 + 20 * day, 2, since=(100 + 10 * day) * H)]
    found = audit(*site(easy + late))
    assert [fit.model for fit in found.check.fits] == ["as given", "all causes"] and len(found.findings) == 1


def test_the_manual_runs_and_shows_what_it_prints(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    printed = run_page("docs/audit.md", tmp_path)
    for block in blocks("docs/audit.md", "console"):
        for command in commands("docs/audit.md"):
            block = block.replace(f"$ {command}\n", "")
        assert block.removesuffix("...\n") in printed
    script = "\n".join(blocks("docs/audit.md", "python"))
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_many_reservations_are_one_row_of_the_table(xce_audit, save):
    starts = range(0, 40 * H, 10 * H)
    save("\n".join([HEADER, *(job(at + 1, at, at + H, at + 2 * H) for at in starts)]))
    tables = [f"[reservations.r{at}]\nstart = {T0 + at}\nend = {T0 + at + H}\n" for at in starts]
    save("".join(tables) + TWO_HOSTS, "site.toml")
    text = xce_audit("input", "--cluster", "site.toml").stdout
    assert "100% is due to the reservations" in text and "r0" not in text


def test_hosts_that_were_drained_together_are_one_outage(site):
    last = [job(1, 0, 0, H, nodes="b"), job(2, 0, 0, 3 * H, 8, "c,d")]
    on_a = [job(at + 10, 0, at * H, at * H + H) for at in range(8)]
    back = [job(at, 0, 8 * H, 9 * H, nodes=host) for at, host in enumerate("abcd", 20)]
    [finding] = audit(*site(last + on_a + back, '[hosts."a,b,c,d"]\nslots = 4')).findings
    facts = finding.facts
    assert (facts["hosts"], facts["start"], facts["end"]) == ("b,c,d", T0 + H, T0 + 8 * H)
