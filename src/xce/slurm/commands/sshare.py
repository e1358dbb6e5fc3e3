"""`sshare`: each project's and user's shares, usage and fair-share factor."""

from collections import Counter

from xce.slurm.commands import CLUSTER
from xce.slurm.commands.associations import ROOT, Association, associations
from xce.slurm.commands.layout import RULED_OPTIONS, Ruled, widths_of
from xce.slurm.commands.site import Site
from xce.slurm.commands.syntax import CLUSTERS, VERBOSE, Option, Syntax, items
from xce.slurm.commands.users import user_names
from xce.wire.administration import ListShares, Shares

SYNTAX = Syntax(
    "sshare",
    "[OPTIONS]",
    Option("-A --accounts=NAMES", "Only these projects."),
    Option("-u --users=USERS", "These users, in place of you."),
    Option("-a --all", "All users."),
    Option("-U --Users", "Leave out the rows of projects."),
    Option("-l --long", "More columns."),
    Option("-m --partition", "Add a column of queues, which is empty."),
    Option("-o --format=FIELDS", "The columns, as in `Account%30,FairShare`."),
    Option("-e --helpformat", "List the fields."),
    *RULED_OPTIONS,
    CLUSTERS,
    VERBOSE,
)
WIDTHS = widths_of("""Account:-20 User:10 Partition:12 RawShares:10 NormShares:11 RawUsage:11 NormUsage:11
    EffectvUsage:13 FairShare:10 LevelFS:10 GrpTRESMins:30 TRESRunMins:30 GrpTRESRaw:30 Cluster:10 ID:6""")
_USUAL = "Account,User,{}RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
_LONG = _USUAL.replace("RawUsage", "RawUsage,NormUsage") + ",LevelFS,GrpTRESMins,TRESRunMins"


def main(argv: list[str]) -> None:
    options = SYNTAX.parse(argv).options
    if "helpformat" in options:
        print(*WIDTHS)
        return
    usual = (_LONG if "long" in options else _USUAL).format("Partition," * ("partition" in options))
    unknown = 'sshare: error: Invalid field requested: "{}"'
    table = Ruled(options.get("format", usual), WIDTHS, options, unknown)
    accounts = items(options.get("accounts", ""))
    with Site() as site:
        rows, users = _rows(site), user_names(options.get("users", "")) or [site.user]
    if "clusters" in options:
        print(f"CLUSTER: {CLUSTER}")
    shown = [
        (each, values)
        for each, values in rows
        if (each.user in users or "all" in options if each.user else "Users" not in options)
        if not accounts or each.account in accounts
    ]
    top = min((each.depth for each, _ in shown), default=0)
    for each, values in shown:
        values["Account"] = " " * (each.depth - top) * ("Users" not in options) + each.account
    table.print([values.get(name, "") for name in table.names] for _, values in shown)


def _rows(site: Site) -> list[tuple[Association, dict[str, str]]]:
    """Shares and usage are parts of those of a row and its siblings, as under Fair Tree."""
    standings = {(each.project, each.user): each for each in site.request(ListShares(), Shares).rows}
    top, *tree = associations(site, frozenset((project, user) for project, user in standings if user))
    found = [
        standings.get((each.project * (each.project != ROOT or (ROOT, None) in standings), each.user or None))
        for each in tree
    ]
    shares, usage_s = Counter[str](), Counter[str]()
    for each, standing in zip(tree, found, strict=True):
        shares[each.above] += each.shares
        usage_s[each.above] += standing.usage_s if standing else 0
    rows = [(top, {"NormShares": f"{0:f}", "RawUsage": str(usage_s[ROOT]), "EffectvUsage": f"{1:f}"})]
    for each, standing in zip(tree, found, strict=True):
        used_s = standing.usage_s if standing else 0
        share, use = each.shares / (shares[each.above] or 1), used_s / (usage_s[each.above] or 1)
        values = {
            "User": each.user,
            "Cluster": CLUSTER,
            "RawShares": str(each.shares),
            "NormShares": f"{share:f}",
            "RawUsage": str(used_s),
            "NormUsage": f"{used_s / (usage_s[ROOT] or 1):f}",
            "EffectvUsage": f"{use:f}",
            "FairShare": f"{standing.fair_share:f}" if standing and each.user else "",
            "LevelFS": f"{share / use:f}" if use else "inf",
        }
        rows.append((each, values))
    return rows
