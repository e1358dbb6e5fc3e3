"""`xce worker`: the daemon that runs jobs on one host."""

import logging
import os
import re

import click

from xce.cli.base import PATH, Bounded
from xce.config.tables import read_host
from xce.core.model.specs import BUILT_IN_RESOURCES, MAX_SLOTS
from xce.errors import InputError
from xce.text.units import parse_duration, parse_size
from xce.wire.messages import WORKER
from xce.wire.route import Route


@click.command()
@click.option(
    "--credentials", type=PATH, metavar="FILE", help="Join the cluster that issued this file, over TLS."
)
@click.option("--name", help="The host's name. Default: the certificate's, or the machine's.")
@click.option(
    "--slots", type=Bounded(1, MAX_SLOTS), metavar="N", help="Slots to offer. Default: one for each CPU."
)
@click.option("--mem", metavar="SIZE", help="Memory to offer. Default: all of it.")
@click.option(
    "--gpus",
    metavar="LIST",
    help="GPUs to offer, by index or UUID, or `none`. Default: CUDA_VISIBLE_DEVICES, or all.",
)
@click.option("--resource", "resources", multiple=True, metavar="NAME=N", help="For rusage[]. Repeatable.")
@click.option(
    "--attribute", "attributes", multiple=True, metavar="NAME=VALUE", help="For select[]. Repeatable."
)
@click.option(
    "--weight",
    type=Bounded(0, MAX_SLOTS),
    default=0,
    metavar="N",
    help="Jobs take the hosts with the lowest first.",
)
@click.option("--grace", default="10s", show_default=True, metavar="TIME", help="From SIGTERM to SIGKILL.")
@click.option(
    "--usage-interval", default="10s", show_default=True, metavar="TIME", help="Between usage reports."
)
@click.option(
    "--systemd-scope", is_flag=True, help="Keep jobs in a scope of their own, which outlives a service."
)
def worker(
    credentials: str | None,
    name: str | None,
    slots: int | None,
    mem: str | None,
    gpus: str | None,
    resources: tuple[str, ...],
    attributes: tuple[str, ...],
    weight: int,
    grace: str,
    usage_interval: str,
    systemd_scope: bool,
) -> None:
    """Run jobs on this host, in the foreground.

    As root it runs each job as its owner; otherwise it runs only its own user's. SIGTERM or Ctrl-C makes
    it leave at once: its jobs go on, and the next worker adopts them. SIGQUIT ends them first.

    \b
    Example:
      xce worker --credentials node1.pem --gpus 2,3 --attribute ib=true
    """
    from xce.keeper.channel import Settings
    from xce.worker.daemon import serve
    from xce.worker.host import describe_host, discover_gpus, host_name

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    given = read_host({"slots": 1, "resources": _pairs(resources), "attributes": _pairs(attributes)})
    amounts = given.resources | ({"mem": parse_size(mem)} if mem else {})
    grace_s, interval_s = parse_duration(grace) / 1e9, parse_duration(usage_interval) / 1e9
    if interval_s < 0.05:
        raise InputError("--usage-interval must be at least 50ms")
    route = Route(WORKER, credentials=credentials)
    if name and route.name and name != route.name:
        raise InputError(f"the credentials are for the host {route.name}, not {name}; leave out --name")
    devices, fault = discover_gpus(gpus)
    host = describe_host(name or route.name or host_name(), slots, devices, amounts, given.attributes, weight)
    uuids = tuple(gpu.uuid for gpu in devices)
    settings = Settings(os.fsencode(route.directory.path), host.name, uuids, grace_s, interval_s)
    serve(route, host, fault, settings, systemd_scope)


def _pairs(options: tuple[str, ...]) -> dict[str, object]:
    pairs: dict[str, object] = {}
    for option in options:
        name, equals, text = (part.strip() for part in option.partition("="))
        if not equals:
            raise InputError(f"{option[:60]!r} has no value; write it as NAME=VALUE")
        if name in BUILT_IN_RESOURCES:
            raise InputError(f"{name} is built in; set it with --{name}")
        is_number = re.fullmatch(r"-?\d{1,18}", text)
        pairs[name] = int(text) if is_number else {"true": True, "false": False}.get(text.lower(), text)
    return pairs
