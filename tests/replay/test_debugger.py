import io
import os
import random
import re
import subprocess
from contextlib import redirect_stderr, redirect_stdout

import pytest

from tests.cluster import program
from tests.replay.recordings import ONE_SLOT, job, record, record_mixed, rewrite, run_batch, sessions, starts
from xce.core.model.events import JobUpdate
from xce.core.model.reasons import Cause
from xce.plugins import load_registry
from xce.recording.reader import Recording
from xce.replay.branch.alternatives import parse_alternatives
from xce.replay.clock import VirtualClock
from xce.replay.debugger.cursor import Debugger
from xce.replay.debugger.repl import Repl
from xce.replay.player import Replay, replay_to
from xce.replay.story.life import Story
from xce.replay.story.remedies import find_remedies
from xce.replay.story.telling import waited_ns
from xce.text.units import SECOND_NS

COMMANDS = [
    *("step", "step 3", "step 17", "next", "next 6", "continue", "until +20s", "back", "back 2", "back 15"),
    *("goto start", "goto {n}", "goto -30s", "goto +30s", "break job {n}", "break user ann", "break host n2"),
    *("break queue low", "break decision preempt", "break time +25s", "delete", "verify on", "verify off"),
    *("info jobs", "info hosts", "info queues", "info resources", "info reservations", "info picker"),
    *("info session", "why {n}", "show {n}", "story {n}", "nonsense", "step -1", "goto '", "info"),
]


def drive(path, commands, output=None, events="", plugins=()):
    """Run commands, and return what they printed."""
    recording = Recording(path)
    alternatives = parse_alternatives(events.splitlines(), "", recording)
    printed = io.StringIO()
    debugger = Debugger(
        recording, load_registry(plugins), VirtualClock(), alternatives, False, output and str(output)
    )
    with debugger, redirect_stdout(printed), redirect_stderr(printed):
        repl = Repl(debugger)
        for command in commands:
            repl.execute(command)
    return printed.getvalue()


@pytest.mark.parametrize("seed", range(18))
def test_any_mix_of_commands_writes_the_bytes_of_a_batch_run(tmp_path, seed):
    rng = random.Random(seed)
    path, events = record_mixed(tmp_path / "in", seed), ""
    if seed % 3 == 1:
        events = "+70 add-host n4 like=n1"
    if seed % 3 == 2:
        number = next(n for n, session in enumerate(sessions(path), 1) if n > 20 and session.decisions)
        path = rewrite(path, tmp_path / "diverging", number, decisions=[])
    commands = [rng.choice(COMMANDS).format(n=rng.randint(1, 40)) for _ in range(60)]
    drive(path, [*commands, "delete", "verify off", "continue"], tmp_path / "stepped", events)
    run_batch(path, tmp_path / "batch", events)
    assert (tmp_path / "stepped").read_bytes() == (tmp_path / "batch").read_bytes()


def test_a_place_looks_the_same_however_it_was_reached(tmp_path):
    path = record_mixed(tmp_path / "in", 5)
    looks = ["info jobs", "info hosts", "info reservations", "info picker", "info session", "why 20"]
    for number in range(25, 45):
        ways = ([f"next {number}"], [f"goto {number}"], ["goto end", "goto 50", f"back {50 - number}"])
        seen = {drive(path, [*way, "speed", *looks]).partition("Speed")[2] for way in ways}
        assert len(seen) == 1 and f"After session {number} of" in seen.pop()


def test_a_jump_runs_only_the_sessions_since_a_snapshot(tmp_path):
    path = record(tmp_path / "in", ONE_SLOT, [job(n, n * 10, 5) for n in range(1, 200)])
    with Debugger(Recording(path), load_registry(), VirtualClock()) as debugger:
        debugger.goto(350)
        assert debugger.position == 350 and debugger.replay.decisions_made <= 3


def test_a_jump_says_what_it_left_unverified_unless_it_verifies(tmp_path):
    path = record(tmp_path / "in", ONE_SLOT, [job(n, n * 10, 5) for n in range(1, 200)])
    printed = drive(path, ["next 10", "goto 350", "back 100", "continue"])
    assert printed.count("Jumped") == 1 and "Jumped over sessions 11 to 348 without verifying" in printed
    assert "zero divergence" not in printed
    printed = drive(path, ["verify on", "goto end"])
    assert "Jumped" not in printed and "zero divergence" in printed


def test_a_short_move_back_runs_few_sessions_however_far_the_snapshot_is(tmp_path):
    path = record(tmp_path / "in", "[hosts.a]\nslots = 1", [job(n, n * 10, 15) for n in range(1, 1000)])
    with Debugger(Recording(path), load_registry(), VirtualClock()) as debugger:
        debugger.goto(1400)
        far = debugger.replay.decisions_made
        debugger.goto(1399)
        assert debugger.replay.decisions_made < far / 5
        assert debugger.core().snapshot() == replay_to(Recording(path), load_registry(), 1399).core.snapshot()


def test_an_interrupted_session_is_run_again_and_written_once(tmp_path):
    plugin = tmp_path / "impatient.py"
    plugin.write_text(
        "import os\nfrom xce.pickers import picker\n@picker('impatient')\ndef key(job):\n"
        f"    if job.id == 2 and os.path.exists({str(tmp_path / 'armed')!r}):\n"
        f"        os.remove({str(tmp_path / 'armed')!r})\n        raise KeyboardInterrupt\n    return 0\n"
    )
    toml = ONE_SLOT.replace("[scheduler]", '[scheduler]\njob_pick_plugin = "impatient"')
    path = record(tmp_path / "in", toml, [job(1, 0, 9), job(2, 1, 9)], plugins=[plugin])
    (tmp_path / "armed").touch()
    printed = drive(path, ["continue", "continue"], tmp_path / "out", plugins=[plugin])
    assert "Interrupted. This is the boundary after session 1." in printed
    assert 'impatient.py", line 7, in key' in printed
    assert sessions(tmp_path / "out") == sessions(path)


@pytest.mark.parametrize("command", ["goto 0", "goto 30", "step 55", "goto end"])
def test_a_saved_snapshot_is_a_recording_that_starts_there(tmp_path, command):
    path, saved = record_mixed(tmp_path / "in", 3), tmp_path / "saved"
    drive(path, [command, f"snapshot save {saved}"])
    replay = Replay(Recording(saved), load_registry())
    skipped = replay.core.sessions
    assert sessions(saved) == sessions(path)[skipped:] and (skipped > 0) == (command != "goto 0")
    replay.run()


def test_a_job_that_no_pend_names_has_its_reasons_and_hits_its_breakpoint(tmp_path):
    path = record(tmp_path / "in", ONE_SLOT, [job(1, 0, 100), job(2, 1, 50), job(3, 2, 5)])
    story = Story(Recording(path), load_registry(), 3)
    assert [(moment.reason.cause, moment.duration_ns) for moment in story.moments if moment.reason] == [
        (Cause.RESOURCES, 148 * SECOND_NS)
    ]
    assert story.held_ns == {1: 98 * SECOND_NS, 2: 50 * SECOND_NS}
    assert "job 3, now pending because the hosts" in drive(path, ["break job 3", "continue", "continue"])


def test_a_long_wait_is_charged_to_reasons_and_not_to_a_change_of_the_job(tmp_path):
    jobs = [job(1, 0, 5000), job(2, 1, 5), *(job(n, n * 10, 1) for n in range(3, 400))]
    events = [(3905, JobUpdate(2, priority=1))]
    story = Story(Recording(record(tmp_path / "in", ONE_SLOT, jobs, events)), load_registry(), 2)
    assert sum(moment.duration_ns for moment in story.moments if moment.reason) == 4999 * SECOND_NS


@pytest.mark.parametrize("seed", range(4))
def test_a_story_accounts_for_the_whole_wait_and_its_remedies_hold(tmp_path, seed):
    path = record_mixed(tmp_path / "in", seed)
    recording, registry, recorded, tried = Recording(path), load_registry(), starts(path), 0
    for job_id in list(recorded)[::3]:
        story = Story(recording, registry, job_id)
        if story.dispatch and story.dispatch.attempt == 1:
            assert waited_ns(story) == (recorded[job_id] - (job_id - 1) * 5) * SECOND_NS
        if story.dispatch and waited_ns(story):
            remedies = find_remedies(recording, registry, story)
            for gain_ns, change in remedies.helpful[-2:]:
                tried += 1
                run_batch(path, tmp_path / str(tried), f"{remedies.at} {change}")
                assert starts(tmp_path / str(tried))[job_id] == recorded[job_id] - gain_ns / SECOND_NS
    assert tried


def test_names_in_a_recording_cannot_drive_the_terminal(tmp_path):
    path = record(tmp_path / "in", ONE_SLOT, [job(1, 0, 9, user="\x1b[2J"), job(2, 1, 9, user="\x07")])
    printed = drive(path, ["next 2", "info jobs", "show 1", "story 2"])
    assert r"\x1b[2J" in printed and "\x1b" not in printed and "\x07" not in printed


def test_a_name_cannot_pass_for_another_line(tmp_path):
    path = record(tmp_path / "in", ONE_SLOT, [job(1, 0, 9, user="ann\nJob 7: forged")])
    assert "\nJob 7" not in drive(path, ["next", "show 1", "story 1"])


def test_a_script_may_end_its_lines_in_any_way_and_name_the_home_folder(tmp_path):
    path = record(tmp_path / "in", ONE_SLOT, [job(1, 0, 9)])
    command, env = program("xcesched", "--sim", path, "-i"), os.environ | {"HOME": str(tmp_path)}
    subprocess.run(command, input=b"next\rsnapshot save ~/rest\r\n", env=env, check=True)
    assert sessions(tmp_path / "rest") == sessions(path)[1:]


def record_under(tmp_path, source, jobs):
    plugin = tmp_path / "mine.py"
    plugin.write_text(f"from xce.pickers import KeyPicker, picker\n@picker('mine')\n{source}")
    toml = ONE_SLOT.replace("[scheduler]", '[scheduler]\njob_pick_plugin = "mine"')
    return record(tmp_path / "in", toml, jobs, plugins=[plugin]), [plugin]


UNSAVED = """class Unsaved(KeyPicker):
    seen = 0
    def key(self, job):
        self.seen += 1
        return self.seen * 7 % 5
"""


@pytest.mark.parametrize("moves", [["goto end"], ["goto 230", "continue"], ["continue", "back", "continue"]])
def test_a_picker_whose_saved_state_is_incomplete_is_named_as_such_and_the_end_is_reached(tmp_path, moves):
    path, plugins = record_under(tmp_path, UNSAVED, [job(n, n, 3) for n in range(1, 200)])
    printed = drive(path, moves, plugins=plugins)
    assert printed.count("saved state is incomplete") == 1 and "Divergence" not in printed
    assert printed.splitlines()[-1].startswith("At the end")


def test_a_picker_that_never_decides_alike_is_not_branched_for_ever(tmp_path):
    source = "def key(job):\n    import os\n    return int.from_bytes(os.urandom(8))\n"
    path, plugins = record_under(tmp_path, source, [job(n, 0, 3) for n in range(1, 40)])
    assert "does not decide alike twice" in drive(path, ["goto end"], plugins=plugins)


def test_what_a_picker_prints_appears_once_whatever_is_run_again_out_of_sight(tmp_path):
    source = "def key(job):\n    print('keyed', job.id)\n    return -job.id\n"
    path, plugins = record_under(tmp_path, source, [job(1, 0, 9), job(2, 1, 9), job(3, 2, 9)])
    looks = ["step 2", "info jobs", "why 2", "story 2", "info order", "next"]
    printed = drive(path, ["next 2", *looks, "continue", "back 2"], plugins=plugins)
    assert [line for line in printed.splitlines() if "keyed" in line] == ["keyed 1", "keyed 2", "keyed 3"]
    assert re.search(r"1 +3 .* -3 +started on a", printed)


def test_why_says_that_a_picker_has_dropped_a_job(tmp_path):
    source = """class Drops(KeyPicker):
    def on_pend(self, job, bound_ns):
        self.on_job_state_change(job, None)
"""
    path, plugins = record_under(tmp_path, source, [job(1, 0, 9, 60), job(2, 1, 9)])
    assert "its picker does not offer it" in drive(path, ["next 2", "why 2"], plugins=plugins)


def test_the_order_tells_a_jobs_queues_apart(tmp_path):
    toml = "[queues.a]\n[queues.b]\nmax = {jobs = 1}\n[hosts.n]\nslots = 1"
    path = record(tmp_path / "in", toml, [job(1, 0, 9, 60, queue="b"), job(2, 1, 9, 60, queue="a,b")])
    printed = drive(path, ["next 2", "info order"])
    assert re.search(r"2 +\S* +a +1 +- +reserved for", printed)
    assert re.search(r"2 +\S* +b +1 +- +pending: limit queues.b.max.jobs", printed)
