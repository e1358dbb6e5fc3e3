"""`sinfo`. A row is all the nodes that agree on each column, other than those that add nodes up."""

from collections.abc import Callable
from typing import Any, NamedTuple

from xce.core.model.config import QueueConfig
from xce.core.model.specs import NEVER
from xce.slurm.commands import VERSION, amounts, layout
from xce.slurm.commands.layout import Formatted, format_options, short_clock
from xce.slurm.commands.nodes import STATES, Node, describe_reservations, nodes_in, nodes_of, policy_of
from xce.slurm.commands.program import Failure
from xce.slurm.commands.site import Site
from xce.slurm.commands.syntax import CLUSTERS, VERBOSE, Option, Options, Syntax, items, needless, refused
from xce.text.hosts import host_list, naturally
from xce.text.terminal import one_line

SYNTAX = Syntax(
    "sinfo",
    "[OPTIONS]",
    Option("-p --partition=NAMES", "Only these queues."),
    Option("-n --nodes=HOSTS", "Only these hosts."),
    Option("-t --states=STATES", "Only the hosts in any of these states or, joined by &, in all."),
    Option("-d --dead", "Only those that do not respond."),
    Option("-r --responding", "Only those that do."),
    Option("-R --list-reasons", "Why hosts take no jobs."),
    Option("-N --Node", "A row for each host in each queue."),
    Option("-s --summarize", "A row for each queue."),
    Option("-T --reservation", "List reservations."),
    Option("-l --long", "More columns."),
    Option("-e --exact", "Group only hosts of equal size."),
    *format_options("%P %.6D", "#P,-t", "NodeList:20,Gres"),
    Option("-i --iterate=SECONDS", "Report again and again."),
    CLUSTERS,
    *needless("-a --all", "--hide", "--local", "--federation", "--noconvert"),
    VERBOSE,
    *refused("use `xce hosts --json`", "--json", "--yaml"),
    variables="format partition sort",
)


class Group(NamedTuple):
    site: Site
    queue: QueueConfig
    nodes: list[Node]


class Field(NamedTuple):
    spelling: str  # its names for -O, joined by /; its header; its letter for -o
    of: str  # "queue" and "node" tell rows apart; so does "size" under --exact; "sum" never does
    read: Callable[[Any], Any]  # given a node if it is of one, and else a group
    order: Callable[[Group], Any] | None = None


def _counts(group: Group) -> tuple[int, int, int, int]:
    busy = sum(node.host.jobs > 0 for node in group.nodes)
    idle = sum(node.is_usable and not node.host.jobs for node in group.nodes)
    return busy, idle, len(group.nodes) - busy - idle, len(group.nodes)


def _cpu_counts(group: Group) -> tuple[int, int, int, int]:
    used, total = sum(node.used_cpus for node in group.nodes), sum(node.cpus for node in group.nodes)
    idle = sum(node.cpus - node.used_cpus for node in group.nodes if node.is_usable)
    return used, idle, total - used - idle, total


def _rank(group: Group) -> tuple[bool, int]:
    return (group.nodes[0].silent, STATES[group.nodes[0].state][1]) if group.nodes else (False, 0)


def _naturally(group: Group) -> list[Any]:
    return naturally(group.nodes[0].name if group.nodes else "")


def _job_size(group: Group) -> str:
    most = group.queue.max_per_job.get("hosts", "infinite")
    return "1" if most == 1 else f"1-{most}"


def _queue_name(group: Group) -> str:
    return group.queue.name + "*" * (group.queue is group.site.config.queues[0])


def _time(spelling: str, read: Callable[[QueueConfig], int], none: str, none_ns: int) -> Field:
    """A queue's time that may not be set, and then shows as `none` and is sorted as `none_ns`."""

    def show(group: Group) -> str:
        return short_clock(read(group.queue)) if read(group.queue) else none

    return Field(spelling, "queue", show, lambda group: read(group.queue) or none_ns)


def _fixed(spelling: str, of: str, text: str) -> Field:
    return Field(spelling, of, lambda _: text)


FIELDS = (
    Field("Partition PARTITION P", "queue", _queue_name),
    Field("PartitionName PARTITION R", "queue", lambda g: g.queue.name),
    _time("Time TIMELIMIT l", lambda queue: queue.max_time_ns, "infinite", NEVER),
    _time("DefaultTime DEFAULTTIME L", lambda queue: queue.default_time_ns, "n/a", 0),
    Field("Size JOB_SIZE s", "queue", _job_size),
    Field("Groups GROUPS g", "queue", lambda g: policy_of(g.site, g.queue)["groups"] or "all"),
    Field("PriorityTier/Priority PRIO_TIER p", "queue", lambda g: g.queue.priority),
    Field("PriorityJobFactor PRIO_JOB_FACTOR I", "queue", lambda g: g.queue.priority_factor),
    Field("PreemptMode PREEMPT_MODE M", "queue", lambda g: policy_of(g.site, g.queue)["preempt"]),
    Field("OverSubscribe OVERSUBSCRIBE h", "queue", lambda g: policy_of(g.site, g.queue)["sharing"]),
    _fixed("Available AVAIL a", "queue", "up"),
    _fixed("Root ROOT r", "queue", "no"),
    _fixed("AllocNodes ALLOCNODES S", "queue", "all"),
    _fixed("MaxCPUsPerNode MAX_CPUS_PER_NODE B", "queue", "UNLIMITED"),
    Field("NodeList NODELIST N", "sum", lambda g: host_list([node.name for node in g.nodes]), _naturally),
    Field("Nodes NODES D", "sum", lambda g: len(g.nodes)),
    Field("NodeAI NODES(A/I) A", "sum", lambda g: _counts(g)[:2]),
    Field("NodeAIOT NODES(A/I/O/T) F", "sum", _counts),
    Field("CPUsState CPUS(A/I/O/T) C", "sum", _cpu_counts),
    Field("NodeHost HOSTNAMES n", "node", lambda n: n.name, _naturally),
    Field("NodeAddr NODE_ADDR o", "node", lambda n: n.name, _naturally),
    Field("StateCompact STATE t", "node", lambda n: STATES[n.state][0] + "*" * n.silent, _rank),
    Field("StateLong STATE T", "node", lambda n: n.state + "*" * n.silent, _rank),
    Field("StateComplete STATECOMPLETE", "node", lambda n: "+".join([n.base, *n.flags]), _rank),
    Field("Reason REASON E", "node", lambda n: n.reason or "none"),
    Field("Features AVAIL_FEATURES f", "node", lambda n: n.features or "(null)"),
    Field("features_act ACTIVE_FEATURES b", "node", lambda n: n.features or "(null)"),
    Field("Gres GRES G", "node", lambda n: n.gres or "(null)"),
    Field("GresUsed GRES_USED", "node", lambda n: n.gres_used),
    Field("AllocMem ALLOCMEM", "node", lambda n: n.used_mem_mib),
    Field("CPUs CPUS c", "size", lambda n: n.cpus),
    Field("Cores CORES Y", "size", lambda n: n.cpus),
    Field("SocketCoreThread S:C:T z", "size", lambda n: n.cpus),
    Field("Memory MEMORY m", "size", lambda n: n.mem_mib),
    Field("FreeMem FREE_MEM e", "size", lambda n: n.mem_mib - n.used_mem_mib),
    Field("Weight WEIGHT w", "size", lambda n: max(1, n.host.spec.weight)),
    *(_fixed(each, "sum", "1") for each in ("Sockets SOCKETS X", "Threads THREADS Z")),
    *(_fixed(each, "sum", "0") for each in ("Disk TMP_DISK d", "Port PORT")),
    *(_fixed(each, "sum", "N/A") for each in ("CPUsLoad CPU_LOAD O", "Cluster CLUSTER V")),
    *(_fixed(each, "sum", "(null)") for each in ("Comment COMMENT", "Extra EXTRA")),
    *(_fixed(each, "sum", "Unknown") for each in ("User USER u", "UserLong USER U", "TimeStamp TIMESTAMP H")),
    _fixed("Version VERSION v", "sum", VERSION),
)
KNOWN = layout.by_key(FIELDS)

_FORMATS = {  # without and with --long. {} is the width of the longest name of a queue, and {nodes} of a host
    "summarize": ("%{0}P %.5a %.10l %.16F %N",) * 2,
    "Node": ("%{nodes}N  %.6D %.{0}P %6t", "%{nodes}N  %.6D %.{0}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"),
    "list-reasons": ("%20E %9u %19H %N", "%20E %12U %19H %6t %N"),
    "": ("%{0}P %.5a %.10l %.6D %.6t %N", "%{0}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"),
}
_SYNONYMS = {short: state for state, (short, _) in STATES.items()}
_SYNONYMS |= {"drain": "drain", "no_respond": "not_responding"}
_UNUSED_STATES = """cloud comp completing fail future futr npc perfctrs planned power_down powering_down
    powered_down powering_up reboot reboot_issued reboot_requested unk unknown"""


def main(argv: list[str]) -> None:
    options, defaults = SYNTAX.parse(argv).options, SYNTAX.from_environment()
    if options.keys() & {"format", "Format", "long", *_FORMATS}:
        defaults.pop("format", "")
    options = defaults | options
    for _ in layout.repeating(options):
        with Site() as site:
            (_print_reservations if "reservation" in options else _print_nodes)(site, options)


def _print_nodes(site: Site, options: Options) -> None:
    nodes = nodes_of(site)
    usual = next(texts for option, texts in _FORMATS.items() if option in options or not option)
    widest = max(9, len(site.config.queues[0].name) + 1, *map(len, site.partitions))
    text = usual["long" in options].format(widest, nodes=max([8, *map(len, nodes)]))
    table = Formatted("sinfo", options, text, KNOWN)
    groups, queues = _groups(site, nodes, table.shown, options), list(site.partitions)

    def sort_values(key: str) -> list[Any]:
        if key in ("#P", "#R"):
            return [queues.index(group.queue.name) for group in groups]
        field = table.sort_field(key)
        if field.order or field.of in ("queue", "sum"):
            return list(map(field.order or field.read, groups))
        return [sorted(map(field.read, group.nodes))[:1] for group in groups]

    keys = options.get("sort", "N" if "Node" in options else "#P,-t")
    rows = (tuple(one_line(_cell(field, group)) for field in table.shown) for group in groups)
    table.print(rows, layout.sorted_by(range(len(groups)), keys, sort_values))


def _groups(site: Site, nodes: dict[str, Node], shown: list[Field], options: Options) -> list[Group]:
    wanted, chosen = set(items(options.get("partition", ""))), _chosen(nodes, options)
    of_queues = [field.read for field in shown if field.of == "queue"]
    dividing = ("node", "size") if "exact" in options else ("node",)
    of_nodes = [field.read for field in shown if field.of in dividing]
    groups: dict[object, tuple[QueueConfig, dict[str, Node]]] = {}
    for queue in site.config.queues:
        if wanted and queue.name not in wanted:
            continue
        key = tuple(read(Group(site, queue, [])) for read in of_queues)
        members = [node for node in nodes_in(queue, nodes) if node.name in chosen]
        for node in members:
            own = (queue.name, node.name) if "Node" in options else (key, *(read(node) for read in of_nodes))
            groups.setdefault(own, (queue, {}))[1][node.name] = node
        if of_queues and not (members or options.keys() & {"Node", "list-reasons"}):
            groups.setdefault((key,), (queue, {}))
    return [
        Group(site, queue, sorted(members.values(), key=lambda node: naturally(node.name)))
        for queue, members in groups.values()
    ]


def _chosen(nodes: dict[str, Node], options: Options) -> set[str]:
    text = options.get("states", "down,drain" if "list-reasons" in options else "all").lower()
    wanted = [_SYNONYMS.get(word, word) for word in items(text.replace("&", ","))]
    for word in wanted:
        if word not in (*STATES, *_SYNONYMS.values(), *_UNUSED_STATES.split(), "all"):
            raise Failure(f'Bad state string: "{word[:40]}"\nvalid states: {",".join(STATES | _SYNONYMS)}')
    names = amounts.hosts(options["nodes"]) if options.get("nodes") else nodes

    def fits(node: Node) -> bool:
        # As in Slurm, a node that is partly in use also counts as allocated.
        has = {"all", node.base, node.state, *node.flags, *["allocated"] * (node.base == "mixed")}
        unwanted = "responding" if node.silent else "dead"
        return (all if "&" in text else any)(each in has for each in wanted) and unwanted not in options

    return {name for name in names if name in nodes and fits(nodes[name])}


def _cell(field: Field, group: Group) -> str:
    if field.of in ("queue", "sum"):
        value = field.read(group)
        return "/".join(map(str, value)) if isinstance(value, tuple) else str(value)
    if field.of == "node":
        return str(field.read(group.nodes[0])) if group.nodes else "n/a"
    sizes = set(map(field.read, group.nodes))
    least = f"{min(sizes, default=0)}{'+' * (len(sizes) > 1)}"
    return f"1:{least}:1" if field is KNOWN["z"] else least


def _print_reservations(site: Site, options: Options) -> None:
    if not (found := describe_reservations(site)):
        print("No reservations in the system")
        return
    width = max(9, *(len(each["name"]) for each in found))
    headers = {"name": "RESV_NAME", "state": "STATE", "start": "START_TIME", "end": "END_TIME"}
    headers |= {"duration": "DURATION", "hosts": "NODELIST"}
    for each in [headers] * ("noheader" not in options) + found:
        name, state, start, end, duration, hosts = map(each.__getitem__, headers)
        print(one_line(f"{name:<{width}}  {state:>8}  {start:>19}  {end:>19}  {duration:>11}  {hosts}"))
