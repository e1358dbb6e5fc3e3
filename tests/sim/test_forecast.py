import pytest

from tests.core.bench import URGENT_PREEMPTS, Bench, host, job
from xce.core.model.answers import Forecast, Unknown
from xce.core.model.events import HostClose
from xce.sim import forecast as forecast_module
from xce.sim.forecast import forecast
from xce.text.units import SECOND_NS


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (job(4, limit=5), Forecast(60 * SECOND_NS, None, (2, 3), 2)),
        (job(4, after=(2,), priority=1), Forecast(30 * SECOND_NS)),
        (job(4, begin_ns=99 * SECOND_NS), Forecast(99 * SECOND_NS)),
        (job(4, held=True), Forecast(None, Unknown.HELD)),
        (job(4, 2), Forecast(None, Unknown.NEVER)),
    ],
)
def test_the_expected_start_runs_the_core_forward_on_time_limits(last, expected):
    bench = Bench(host("a", 1))
    bench.go(job(1, limit=10), job(2, limit=20), job(3, limit=30), last)
    assert forecast(bench.core, 4, 0) == expected


def test_there_is_no_expected_start_behind_a_job_with_no_limit():
    bench = Bench(host("a", 1))
    bench.go(job(1), job(2))
    assert forecast(bench.core, 2, 0) == Forecast(None, Unknown.NO_LIMITS)


def test_a_forecast_takes_in_only_the_jobs_that_it_starts():
    bench = Bench(host("a", 1))
    bench.go(*(job(n, limit=10) for n in range(1, 1000)))
    cluster = forecast_module._simulated(bench.core)
    assert (len(cluster.jobs), [run.job_id for run in cluster.runs]) == (0, [1])


@pytest.mark.parametrize("after", [(), (1,)])
def test_there_is_no_expected_start_on_closed_hosts(after):
    bench = Bench(host("a", 1), host("b", 2))
    bench.go(HostClose("b"), job(1, limit=10), job(2, 2, after=after, resreq="span[hosts=1]"))
    assert forecast(bench.core, 2, 0) == Forecast(None, Unknown.UNAVAILABLE)


def test_victims_leave_at_once_and_run_again():
    bench = Bench(host("a", 1), queues=URGENT_PREEMPTS)
    bench.go(job(1, limit=100), job(2, limit=1))
    bench.go(job(3, limit=10, queue="urgent"), at=5)
    assert forecast(bench.core, 2, 6 * SECOND_NS).start_ns == 116 * SECOND_NS


def test_a_job_far_back_among_thousands_of_differing_jobs_has_an_expected_start(monkeypatch):
    monkeypatch.setattr(forecast_module, "MAX_CPU_S", 100)  # however slow this machine is
    bench = Bench(host("a", 1, mem=9000), backfill="easy")
    bench.go(*(job(n, limit=60, resreq=f"rusage[mem={n}M]") for n in range(1, 3002)))
    outlook = forecast(bench.core, 201, 0)
    assert (outlook.start_ns, outlook.ahead_count) == (200 * 60 * SECOND_NS, 199)


def test_a_forecast_gives_up_when_its_time_is_spent(monkeypatch):
    assert forecast_module.MAX_CPU_S == 2.5
    monkeypatch.setattr(forecast_module, "MAX_CPU_S", -1)
    bench = Bench(host("a", 1))
    bench.go(job(1, limit=10), job(2))
    assert forecast(bench.core, 2, 0) == Forecast(None, Unknown.TOO_FAR)
