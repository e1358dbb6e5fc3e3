"""Runs a picker through unruly scenarios, and checks what record and replay need of it."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, zip_longest
from typing import Any

from xce.core import queries
from xce.core.engine import Core
from xce.core.model.config import Backfill
from xce.core.model.decisions import Decision, Dispatch
from xce.core.model.events import Event, JobStateChange
from xce.core.model.reasons import Cause
from xce.core.model.snapshot import Snapshot
from xce.core.model.specs import NEVER, JobState
from xce.core.parameters import read_parameters
from xce.core.registry import Registry
from xce.errors import InputError, PickerError
from xce.pickers.registry import built_in_registry, factory_of
from xce.recording.describe import describe
from xce.testing.scenario import Scenario

MOST_WAKES = 200  # once a scenario is over

Step = tuple[int, list[Event], list[Decision]]


def check_picker(definition: Callable[..., Any], seeds: int = 5, **parameters: Any) -> None:
    """Raise a `PickerError` unless this `Picker` subclass or key function keeps the contract.

    It must offer only waiting jobs, each once a session; offer every job in the end; change nothing when it
    is only asked about; and, restored from a snapshot at any session, decide as it did the first time.
    """
    if not callable(definition) or seeds < 1:
        raise InputError("check_picker takes a Picker subclass or a key function, and at least 1 seed")
    name = getattr(definition, "picker_name", None) or getattr(definition, "__name__", "key")
    registry, factory = built_in_registry(), factory_of(definition)
    texts = {key: value for key, value in parameters.items() if isinstance(value, str)}  # such as "90m"
    registry.add(name, partial(factory, **parameters | read_parameters(name, factory, json.dumps(texts))))
    for seed in range(seeds):
        for backfill in Backfill:
            subject = f"picker {name} (seed {seed}, {backfill})"
            check_scenario(Scenario(seed, name, backfill), registry, subject)


def play(scenario: Scenario, core: Core) -> Iterator[Step]:
    """Run a scenario, and yield each session once it is over."""
    for now_ns, events in scenario.sessions():
        core.push_events(events, now_ns)
        decisions = list(core.go(now_ns))
        for decision in decisions:
            scenario.hear(decision)
        yield now_ns, events, decisions


def check_scenario(scenario: Scenario, registry: Registry, subject: str) -> None:
    core = Core(registry)
    history = [(step, core.snapshot()) for step in chain(play(scenario, core), _wakes(core))]

    left = list(core.ledger.jobs)
    for job_id, why in zip(left, queries.reasons(core, left), strict=True):
        if why is None or why.cause not in (Cause.NEVER, Cause.DEPENDENCY):
            raise PickerError(f"{subject} never offered job {job_id}, although the cluster fell idle")
    core.pickers.close()

    for first, (_, snapshot) in enumerate(history):
        restored = Core.restore(snapshot, registry)
        later = history[first + 1 :] if first % 16 == 0 else history[first + 1 : first + 4]
        for (now_ns, events, decisions), original in later:
            if first % 4 == 0:
                _ask_about(restored)
            restored.push_events(events, now_ns)
            again = list(restored.go(now_ns))
            if again != decisions or restored.snapshot() != original:
                raise PickerError(
                    f"{subject}, restored after session {first + 1}, differs in session "
                    f"{original.sessions}:\n{_difference(decisions, again, original, restored.snapshot())}\n"
                    "Keep all state in save_state, and use no clock, set order or random source of your own"
                )


def _wakes(core: Core) -> Iterator[Step]:
    """Go on for as long as a picker asks for later sessions, and end each job that it starts in those."""
    ends: list[Event] = []
    for _ in range(MOST_WAKES):
        now_ns = core.now_ns if ends else core.pickers.context.wake_ns
        if now_ns == NEVER or not core.ledger.jobs:
            return
        core.push_events(ends, now_ns)
        decisions = list(core.go(now_ns))
        yield now_ns, ends, decisions
        ends = [JobStateChange(each.job_id, JobState.DONE) for each in decisions if type(each) is Dispatch]


def _ask_about(core: Core) -> None:
    """Call the hooks that only `xce why` and the debugger do."""
    core.describe_pickers()
    for job in core.ledger.jobs.values():
        core.pickers.factors(job)
    core.pickers.on_offer = lambda job: core.pickers.of(job).call("key_of", job)


def _difference(decided: list[Decision], again: list[Decision], saved: Snapshot, resaved: Snapshot) -> str:
    for pair in zip_longest(decided, again):
        if pair[0] != pair[1]:
            first, second = (describe(each) if each else "nothing more" for each in pair)
            return f"  at first  {first}\n  restored  {second}"
    for state, other in zip(saved.pickers, resaved.pickers, strict=True):
        if state != other:
            octets = enumerate(zip_longest(state.data, other.data))
            at = max(next(at for at, (own, theirs) in octets if own != theirs) - 20, 0)
            return (
                f"  the saved state of {state.name}, from byte {at}\n"
                f"  at first  {state.data[at : at + 60]!r}\n  restored  {other.data[at : at + 60]!r}"
            )
    return "  an estimate, the time of wake_at, or how many random numbers were drawn"
