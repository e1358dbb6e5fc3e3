"""The debugger's commands. Each is a method whose docstring is its usage, its summary and examples.

A command that fails, is mistyped or is interrupted says so and leaves the debugger usable.
"""

import os
from collections.abc import Callable, Sequence
from inspect import cleandoc

import click

from xce.core.engine import Core
from xce.core.model.events import JobsPush
from xce.core.model.specs import NEVER
from xce.errors import InputError, XceError
from xce.plugins import frames_in_picker
from xce.recording.describe import item_line, job_ids
from xce.replay.clock import parse_speed
from xce.replay.console import muted, say, split_line, whole_number
from xce.replay.debugger import views
from xce.replay.debugger.breakpoints import DECISION_KINDS, EVENT_KINDS, Breakpoint
from xce.replay.debugger.cursor import Debugger
from xce.replay.debugger.motion import Motion
from xce.replay.player import position_before
from xce.replay.story.life import Story
from xce.replay.story.telling import tell, tell_remedies
from xce.text.terminal import print_json, print_table, printable
from xce.text.times import format_time, last_of_second, parse_time
from xce.text.units import DAY_NS, SECOND_NS, counted, format_duration, parse_duration
from xce.text.wording import suggest

MAX_LINE_CHARACTERS = 4096
MOST_ROWS = 40
CUT_COLUMNS = ("USER", "QUEUE", "WHERE/WHY", "JOBS", "HOSTS", "OUTCOME")
ALIASES = {"s": "step", "n": "next", "c": "continue", "b": "break", "i": "info", "q": "quit"}
ALIASES |= {"exit": "quit", "h": "help", "?": "help", "run": "continue"}
TOPICS = [*views.LISTINGS, "picker", "order", "session", "breakpoints"]
BREAKS = ["job", "user", "queue", "host", "event", "decision", "time", "divergence", "list", "delete"]


class Repl:
    def __init__(self, debugger: Debugger) -> None:
        self.debugger = debugger
        self.motion = Motion(debugger)
        self.breakpoints = self.motion.breakpoints
        self.over = False
        self.refused = False  # a command was mistyped, or could not be carried out
        self.commands: dict[str, Callable[[list[str]], None]] = {
            name.removeprefix("do_"): getattr(self, name) for name in vars(Repl) if name.startswith("do_")
        }

    def greet(self) -> None:
        self.motion.show_notices()
        recording = self.debugger.recording
        span = f", {format_time(self.debugger.start_ns)} to {format_time(recording.end_ns)}"
        say(f"{counted(recording.sessions, 'session')}{span if recording.sessions else ''}.")
        say("Try `story JOB`, or `help`.")

    def execute(self, line: str) -> None:
        try:
            try:
                self._dispatch(line)
            finally:
                self.motion.show_notices()
        except XceError as error:
            self.refused = True
            click.echo(f"error: {printable(str(error))}", err=True)
        except KeyboardInterrupt as interrupt:
            place = f" This is the boundary after session {self.debugger.position}." * self.motion.moving
            say(*frames_in_picker(interrupt), f"Interrupted.{place}")
        finally:
            self.motion.recover()

    def _dispatch(self, line: str) -> None:
        if words := split_line(line, MAX_LINE_CHARACTERS):
            name = _choose(ALIASES.get(words[0].lower(), words[0]), list(self.commands), "command")
            self.commands[name](words[1:])

    def do_step(self, words: list[str]) -> None:
        """step [N]
        Pass one event or decision, or N of them.
        step 5"""
        self.motion.run(steps=_repeats(words))

    def do_next(self, words: list[str]) -> None:
        """next [N]
        Run to the end of this session, or of N sessions.
        next 10"""
        self.motion.run(sessions=_repeats(words))

    def do_continue(self, words: list[str]) -> None:
        """continue
        Run to a breakpoint or the end. Ctrl-C stops it.
        continue"""
        self._expect("continue", words, 0)
        self.motion.run()

    def do_until(self, words: list[str]) -> None:
        """until TIME
        Run every session up to a time, or to a breakpoint.
        until 03:30    until +90m    until 2030-05-17 18:00"""
        until_ns = self._time("until", words)
        if last_of_second(until_ns) < self.debugger.now_ns:
            raise InputError(f"{format_time(until_ns)} has passed; `goto` moves both ways")
        self.motion.run(until_ns=until_ns)

    def do_back(self, words: list[str]) -> None:
        """back [N]
        Undo this session, or N sessions.
        back 3"""
        self.motion.goto(max(self.debugger.position + bool(self.debugger.session) - _repeats(words), 0))

    def do_goto(self, words: list[str]) -> None:
        """goto TIME|SESSION
        Jump to a time, the end of a session, `start` or `end`.
        goto 1200    goto 03:30    goto -10m    goto 2030-05-17 18:00"""
        recording = self.debugger.recording
        text = " ".join(words).lower().removeprefix("session ")
        moment_ns = 0
        if text in ("start", "end"):
            position = 0 if text == "start" else NEVER
        elif text.isdecimal() and len(text) < 9:
            if (position := int(text)) > recording.sessions:
                raise InputError(f"there are only {counted(recording.sessions, 'session')}; try `goto end`")
        else:
            moment_ns = self._time("goto", words, either_way=True)
            position = position_before(recording, last_of_second(moment_ns) + 1)
        self.motion.goto(position, moment_ns)

    def do_break(self, words: list[str]) -> None:
        """break WHAT
        Stop on a job, a user, a host, a time and more.
        break job 4711    break user ann    break queue urgent    break host node01
        break event host_loss    break decision preempt    break time 03:30
        break divergence    break list    break delete 2"""
        words = ["job", *words] if words and words[0].isdecimal() else words
        words = ["event", *words] if words and words[0] in EVENT_KINDS + DECISION_KINDS else words
        on, values = _choose(words[0] if words else "list", BREAKS, "kind of breakpoint"), words[1:]
        if on == "list":
            self.do_info(["breakpoints", *values])
        elif on == "delete":
            self.do_delete(values)
        else:
            point = self._breakpoint(on, values)
            say(f"Breakpoint {self.breakpoints.add(point)}: {point}")

    def do_delete(self, words: list[str]) -> None:
        """delete [N...]
        Delete these breakpoints, or all.
        delete 2"""
        chosen = [] if words == ["all"] else [whole_number("a breakpoint", word) for word in words]
        numbers = chosen or list(self.breakpoints.numbered)
        self.breakpoints.delete(numbers)
        say(f"Deleted {counted(len(numbers), 'breakpoint')}.")

    def do_info(self, words: list[str]) -> None:
        """info TOPIC [WORD...]
        Show the jobs, the hosts, the reservations and more.
        info jobs    info queues    info hosts    info resources    info reservations
        info picker    info order    info session    info breakpoints
        info jobs pending ann (rows with these words)    info jobs --all    info hosts --json"""
        [name] = self._expect("info", words[:1], 1)
        topic = _choose(name, TOPICS, "topic")
        if topic == "session":
            self._info_session()
        elif topic == "picker":
            say(*views.picker(self._core()))
        elif topic == "order":
            _print_listing(views.offered(self.debugger), words[1:])
        elif topic == "breakpoints":
            rows: list[Sequence[object]] = [(n, str(point)) for n, point in self.breakpoints.numbered.items()]
            _print_listing(views.Listing(("NUMBER", "ON"), rows, "There is no breakpoint."), words[1:])
        else:
            _print_listing(views.LISTINGS[topic](self._core()), words[1:])

    def do_show(self, words: list[str]) -> None:
        """show JOB
        What a job asked for, and how it stands now.
        show 4711"""
        job_id = self._present_job("show", words)
        say(*views.show(self._core(), job_id, self.debugger.boundary_ns))

    def do_why(self, words: list[str]) -> None:
        """why JOB
        Why a job is pending now, and its expected start.
        why 4711"""
        job_id = self._present_job("why", words)
        debugger, core = self.debugger, self._core()
        with muted():
            lines = views.why(core, debugger.replay_at(debugger.position).core, job_id, debugger.boundary_ns)
        say(*lines)

    def do_story(self, words: list[str]) -> None:
        """story JOB
        Why a job waited, for whom, and what would have helped.
        story 4711"""
        recording, registry = self.debugger.recording, self.debugger.registry
        with muted():
            story = Story(recording, registry, self._job("story", words))
        say(*tell(story))
        with muted():
            remedies = tell_remedies(recording, registry, story)
        say(*remedies)

    def do_snapshot(self, words: list[str]) -> None:
        """snapshot save FILE
        Write a recording that starts here.
        snapshot save from-three.replay"""
        _, path = self._expect("snapshot", words if words[:1] == ["save"] else [], 2)
        try:
            sessions = self.debugger.save_excerpt(self._core(), os.path.expanduser(path))
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        say(f"Saved this state and the {counted(sessions, 'session')} after it to {path}.")

    def do_speed(self, words: list[str]) -> None:
        """speed [X]
        Run at X times real time; 0 does not wait.
        speed 60"""
        clock = self.debugger.clock
        if words:
            clock.speed = parse_speed(self._expect("speed", words, 1)[0])
        say(f"Speed is {clock.speed:g}" + (" times real time." if clock.speed else ": no waiting."))

    def do_verify(self, words: list[str]) -> None:
        """verify [on|off]
        At a divergence, stop (on) or simulate the rest (off).
        verify on"""
        if words:
            [word] = self._expect("verify", words, 1)
            self.debugger.verify = _choose(word, ["on", "off"], "setting") == "on"
        say(f"Verification is {'on' if self.debugger.verify else 'off'}.")

    def do_help(self, words: list[str]) -> None:
        """help [COMMAND]
        List the commands, or show examples of one.
        help break"""
        if not words:
            say(*(f"{usage:<21} {summary}" for usage, summary, _ in map(self.manual, self.commands)))
            return
        name = _choose(ALIASES.get(words[0], words[0]), list(self.commands), "command")
        usage, summary, examples = self.manual(name)
        say(usage, f"  {summary}", *(f"    {example}" for example in examples))

    def do_quit(self, words: list[str]) -> None:
        """quit
        Leave the debugger.
        quit"""
        self.over = True

    def manual(self, name: str) -> tuple[str, str, list[str]]:
        """Return a command's usage, summary and examples."""
        usage, summary, *lines = cleandoc(self.commands[name].__doc__ or f"{name}\n-\n{name}").splitlines()
        return usage, summary, "    ".join(lines).split("    ")

    def _breakpoint(self, on: str, words: list[str]) -> Breakpoint:
        if on == "time":
            return Breakpoint(on, self._time("break", words))
        if on == "divergence":
            return Breakpoint(on)
        [value] = self._expect("break", words, 1)
        if on in ("event", "decision"):
            kind = _choose(value, EVENT_KINDS + DECISION_KINDS, f"kind of {on}")
            return Breakpoint("event" if kind in EVENT_KINDS else "decision", kind)
        return Breakpoint(on, whole_number("a job id", value) if on == "job" else value)

    def _info_session(self) -> None:
        debugger = self.debugger
        session = debugger.session or debugger.replay.last
        if session is None:
            say(self.motion.place())
            return
        items = debugger.passed if debugger.session else [*session.events, *debugger.replay.decisions]
        say(self.motion.place(), *map(item_line, items[-MOST_ROWS:]))
        if len(items) > MOST_ROWS:
            say(f"  (the last {MOST_ROWS} of {len(items):,})")
        if (summary := session.summary) and summary.duration_ns:
            took, response = format_duration(summary.duration_ns), format_duration(summary.response_ns)
            say(f"Live, it took {took}, and ended {response} after its first event came.")

    def _core(self) -> Core:
        if self.debugger.session:
            click.echo(
                f"(inside session {self.debugger.position + 1}: as of the boundary before it)", err=True
            )
        return self.debugger.core()

    def _time(self, command: str, words: list[str], either_way: bool = False) -> int:
        """Read a time. One on the clock is the next, or with `either_way` the nearest in the recording."""
        [text] = self._expect(command, [" ".join(words)] if words else [], 1)
        debugger, now_ns = self.debugger, self.motion.now_ns
        if text.startswith("-"):
            return now_ns - parse_duration(text[1:])
        if not either_way or "+" in text or text.lower() == "now":
            return parse_time(text, now_ns)
        first_ns, last_ns = debugger.start_ns - SECOND_NS, debugger.recording.end_ns
        choices = [parse_time(text, max(now_ns - back_ns, 0)) for back_ns in (0, DAY_NS)]
        return min(choices, key=lambda ns: (max(first_ns - ns, ns - last_ns, 0), abs(ns - now_ns)))

    def _job(self, command: str, words: list[str]) -> int:
        [word] = self._expect(command, words[1:] if words[:1] == ["job"] else words, 1)
        return whole_number("a job id", word)

    def _present_job(self, command: str, words: list[str]) -> int:
        job_id, session = self._job(command, words), self.debugger.session
        if session and any(isinstance(one, JobsPush) and job_id in job_ids(one) for one in session.events):
            raise InputError(f"job {job_id} arrives in this session; end it with `next`, then ask")
        return job_id

    def _expect(self, command: str, words: list[str], number: int) -> list[str]:
        if len(words) != number:
            usage, _, examples = self.manual(command)
            raise InputError(f"write `{usage}`, as in `{examples[0]}`")
        return words


def _print_listing(listing: views.Listing, words: list[str]) -> None:
    wanted = set(words) - {"--json", "--all"}
    rows = [row for row in listing.rows if wanted <= set(map(str, row))] if wanted else listing.rows
    if "--json" in words:
        keys = [header.lower().replace("/", "_") for header in listing.headers]
        print_json([dict(zip(keys, row, strict=True)) for row in rows])
        return
    if not rows:
        say("No row has those words." if listing.rows else listing.empty)
        return
    shown = rows if "--all" in words else rows[:MOST_ROWS]
    numeric = [name for name, value in zip(listing.headers, rows[0], strict=True) if isinstance(value, int)]
    print_table(listing.headers, shown, right=numeric, cut=CUT_COLUMNS)
    if len(shown) < len(rows):
        say(f"and {len(rows) - len(shown):,} more; add --all, or words that a row must have")


def _choose(word: str, known: Sequence[str], what: str) -> str:
    """Return the one known word that this is, or is the start of."""
    word = word.lower().replace("-", "_")
    matches = [word] if word in known else [name for name in known if name.startswith(word)]
    if len(matches) != 1:
        hint = f"it could be {' or '.join(matches)}" if matches else suggest(word, known)
        raise InputError(f"{word[:40]!r} is not a {what}; {hint}")
    return matches[0]


def _repeats(words: list[str]) -> int:
    return whole_number("a count", " ".join(words)) if words else 1
