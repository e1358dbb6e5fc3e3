"""What-if questions about a history of jobs. `xce simulate` is a thin layer over these names.

workload = load_workload("sacct.txt")
result = simulate(workload, backfill="easy")
comparison = compare(workload, grid(workload, backfills=["none", "easy"]))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xce.analysis.comparison import Comparison, compare, simulate
from xce.analysis.metrics import Metrics, StartError
from xce.analysis.result import Result
from xce.analysis.variants import Variant, grid
from xce.loading import load_any_cluster as load_cluster
from xce.loading import load_workload
from xce.workloads.period import narrowed
from xce.workloads.workload import Workload

if TYPE_CHECKING:
    from xce.analysis.auditing.overview import Audit, audit
    from xce.analysis.auditing.story import JobAudit, audit_job
    from xce.analysis.stepping import Simulation
    from xce.analysis.tuning.findings import Tuning
    from xce.analysis.tuning.tuner import tune

# These are slow to import, and a plain simulation does without them.
_LAZY = {
    "Audit": "auditing.overview",
    "JobAudit": "auditing.story",
    "Simulation": "stepping",
    "Tuning": "tuning.findings",
    "audit": "auditing.overview",
    "audit_job": "auditing.story",
    "tune": "tuning.tuner",
}

__all__ = [
    "Audit",
    "Comparison",
    "JobAudit",
    "Metrics",
    "Result",
    "Simulation",
    "StartError",
    "Tuning",
    "Variant",
    "Workload",
    "audit",
    "audit_job",
    "compare",
    "grid",
    "load_cluster",
    "load_workload",
    "narrowed",
    "simulate",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
