"""The config that a new local cluster starts with."""

import os

from xce.config.windows import time_zone
from xce.errors import InputError

_TEMPLATE = """\
# This cluster's policy. After an edit, apply it with `xceadmin config push` and this file's path.

[scheduler]
job_pick_plugin = "builtin_fcfs"  # or builtin_sjf, builtin_fairshare, or your own
backfill = "easy"                 # or none, greedy, conservative
timezone = "{zone}"  # of run windows

[queues.normal]                   # the first queue is the default
priority = 10
# default_time = "1h"             # backfill needs to know how long jobs may run

# [queues.urgent]
# priority = 50
# max_time = "4h"
# preempts = ["normal"]
"""


def starter_config() -> str:
    return _TEMPLATE.format(zone=_local_zone())


def _local_zone() -> str:
    setting = os.environ.get("TZ", "").lstrip(":") or "/etc/localtime"
    path = os.path.realpath(setting) if os.path.isabs(setting) else setting
    name = path.rpartition("zoneinfo/")[2]
    try:
        time_zone(name)
    except InputError:
        return "UTC"
    return name
