"""What this machine has to offer: CPUs, memory and GPUs.

GPUs are named by UUID, because CUDA and `nvidia-smi` may number mixed cards differently. A dispatch
gives positions in the list found here. A card that is split by MIG is offered as its instances.
"""

import os
import platform
import re
import shutil
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence

import psutil
from msgspec import Struct

from xce.core.model import specs
from xce.core.model.specs import HostSpec
from xce.errors import InputError, XceError

_CSV = "--format=csv,noheader,nounits"
_GPU_QUERY = ("--query-gpu=index,uuid,name,memory.total", _CSV)
_GPU_ROW = re.compile(r"([0-9]+), (GPU-[^,]+), (.+), ([^,]+)")
_LISTED_CARD = re.compile(r"GPU ([0-9]+): .* \(UUID: (GPU-[^)]+)\)")
_LISTED_INSTANCE = re.compile(r"MIG +(\S*?) *Device +([0-9]+): \(UUID: (MIG-[^)]+)\)")
_BROKEN = re.compile(r"ERR!|\[(?:Unknown Error|GPU [^]]*)\]")  # in place of a value; [N/A] is no fault
_GPU_QUERY_TIMEOUT_S = 60


class Gpu(Struct, frozen=True):
    index: str  # "1", or "1:0" for a MIG instance of that card
    uuid: str
    model: str
    mem_mib: int


def host_name() -> str:
    return socket.gethostname().partition(".")[0]


def describe_host(
    name: str,
    slots: int | None,
    gpus: Sequence[Gpu],
    resources: Mapping[str, int],
    attributes: Mapping[str, str | int | bool],
    weight: int = 0,
) -> HostSpec:
    """Return this machine as a host. What the operator gave wins over what is found.

    A MIG instance goes by its profile alone, so that a job that asks for its card's model gets a whole one.
    """
    found_resources = {"mem": psutil.virtual_memory().total >> 20}
    found_attributes: dict[str, str | int | bool] = {"arch": platform.machine()}
    if gpus:
        found_resources["gpus"] = len(gpus)
        found_attributes["gpu_mem"] = min(gpu.mem_mib for gpu in gpus)
        if len({gpu.model for gpu in gpus}) == 1:
            found_attributes["gpu_model"] = gpus[0].model
    return HostSpec(
        name,
        slots or len(os.sched_getaffinity(0)),
        {**found_resources, **resources},
        {**found_attributes, **attributes},
        tuple(specs.Gpu(re.sub(r".* (?=MIG\b)", "", gpu.model), gpu.mem_mib) for gpu in gpus),
        weight,
    )


def discover_gpus(selection: str | None) -> tuple[list[Gpu], str]:
    """Return the working GPUs that `selection` names by index or UUID, and what is wrong, or "".

    By default they are those that CUDA would show.
    """
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES") if selection is None else selection
    if wanted is not None and wanted.strip().lower() in ("", "none", "-1", "nodevfiles"):
        return [], ""
    try:
        cards, faults = _find_cards()
    except XceError as error:
        return [], f"no GPUs are offered: {error}"
    chosen = [gpu for devices in cards.values() for gpu in devices]
    if wanted is not None:
        chosen, broken = [], bool(faults)
        for word in wanted.lower().replace(",", " ").split():
            if (named := _named(word, cards)) is not None:
                chosen += named
                continue
            known = ", ".join(card.index for card in cards) or "none"
            problem = f"{word[:60]!r} is not one GPU of this machine (nvidia-smi lists: {known})"
            if broken and re.match("[0-9]|gpu-|mig-", word):  # it may be the one that has failed
                continue
            if selection is not None:
                raise InputError(f"--gpus: {problem}; give indexes or UUIDs, or `none`")
            if not word.startswith("-"):  # a login script may set it on every machine
                faults.append(f"CUDA_VISIBLE_DEVICES: {problem}")
            break  # as CUDA does
    return list(dict.fromkeys(chosen)), "; ".join(dict.fromkeys(faults))


def _named(word: str, cards: Mapping[Gpu, list[Gpu]]) -> list[Gpu] | None:
    """Return the devices of the one card or instance that a word names."""
    choices = {gpu: [gpu] for devices in cards.values() for gpu in devices} | dict(cards)
    matches = [gpu for gpu in choices if word in (gpu.index, gpu.uuid.lower())]
    matches = matches or [gpu for gpu in choices if gpu.uuid.lower().startswith(word)]
    return choices[matches[0]] if len(matches) == 1 else None


def _find_cards() -> tuple[dict[Gpu, list[Gpu]], list[str]]:
    """Return the devices that each working card offers, and the faults of the others."""
    if shutil.which("nvidia-smi") is None:
        return {}, []
    status, lines = _nvidia_smi(*_GPU_QUERY)
    cards, faults = _read_rows(lines)
    if status and not faults:
        faults.append(f"nvidia-smi failed with exit status {status}")
    instances = _read_listing(_nvidia_smi("-L")[1])
    for uuid in instances:  # one card that has failed may fail a query about all, but not the listing
        if not any(uuid in line for line in lines):
            more_cards, more_faults = _read_rows(_nvidia_smi(*_GPU_QUERY, f"--id={uuid}")[1])
            cards += more_cards
            faults += more_faults
    modes = _nvidia_smi("--query-gpu=uuid,mig.mode.current", _CSV)[1] if cards else []
    found = {}
    for card in sorted(cards, key=lambda card: int(card.index)):
        found[card] = [_instance(card, match) for match in instances.get(card.uuid, [])] or [card]
        if found[card] == [card] and f"{card.uuid}, Enabled" in modes:
            found[card] = []
            faults.append(f"GPU {card.index} is in MIG mode and has no instances")
    return found, faults


def _read_rows(lines: list[str]) -> tuple[list[Gpu], list[str]]:
    cards, faults = [], []
    for line in lines:
        if broken := _BROKEN.search(line):
            faults.append(f"GPU {line.partition(',')[0]} is not offered: nvidia-smi says {broken[0]}")
        elif row := _GPU_ROW.fullmatch(line):
            cards.append(Gpu(row[1], row[2], row[3], int(row[4]) if row[4].isdigit() else 0))
        else:
            faults.append(f"nvidia-smi: {line}")
    return cards, faults


def _read_listing(lines: list[str]) -> dict[str, list[re.Match[str]]]:
    """Return the MIG instances of each card, by its UUID."""
    cards: dict[str, list[re.Match[str]]] = {}
    instances: list[re.Match[str]] = []
    for line in lines:
        if card := _LISTED_CARD.fullmatch(line):
            instances = cards[card[2]] = []
        elif instance := _LISTED_INSTANCE.fullmatch(line):
            instances.append(instance)
    return cards


def _instance(card: Gpu, listed: re.Match[str]) -> Gpu:
    """Its memory is what its profile's name says, such as 10 GiB for `1g.10gb`."""
    profile, number, uuid = listed.groups()
    size = re.search("([0-9]+)gb", profile)
    model = f"{card.model} MIG {profile}".strip()
    return Gpu(f"{card.index}:{number}", uuid, model, int(size[1]) << 10 if size else 0)


def _nvidia_smi(*arguments: str) -> tuple[int, list[str]]:
    """Return its exit status and lines. It prints most errors among its results."""
    try:
        process = subprocess.Popen(
            ["nvidia-smi", *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        )
    except OSError as error:
        raise XceError(f"nvidia-smi cannot be run: {error.strerror}") from None
    try:
        output = process.communicate(timeout=_GPU_QUERY_TIMEOUT_S)[0]
    except subprocess.TimeoutExpired:
        process.kill()
        # One that is stuck in the driver does not die until that lets go.
        threading.Thread(target=process.communicate, daemon=True).start()
        raise XceError(f"nvidia-smi did not answer in {_GPU_QUERY_TIMEOUT_S} s") from None
    return process.returncode, [line.strip() for line in output.splitlines() if line.strip()]
