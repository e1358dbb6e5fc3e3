import os

import pytest

from tests.cluster import LiveCluster, fake_gpus
from xce.errors import InputError
from xce.worker.host import describe_host, find_gpus


@pytest.fixture
def uuids(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return fake_gpus(tmp_path, 4)


def test_gpus_are_chosen_by_index_or_uuid(uuids):
    def chosen(selection):
        return [gpu.uuid for gpu in find_gpus(selection)]

    assert chosen(None) == uuids
    assert chosen("3, 2,3") == [uuids[3], uuids[2]]
    assert chosen(uuids[1][:14].lower()) == [uuids[1]]
    assert chosen("") == chosen("none") == []


@pytest.mark.parametrize("selection", ["4", "GPU-", "a100"])
def test_a_choice_that_is_not_one_gpu_is_refused(uuids, selection):
    with pytest.raises(InputError, match="nvidia-smi lists: 0, 1, 2, 3"):
        find_gpus(selection)


def test_the_environment_narrows_the_default_and_never_stops_the_worker(uuids, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,7")
    assert [gpu.uuid for gpu in find_gpus(None)] == [uuids[2]]


def test_a_broken_driver_means_no_gpus_and_a_warning(uuids, tmp_path, caplog):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nexit 9\n")
    assert find_gpus(None) == []
    assert "nvidia-smi failed" in caplog.text


def test_what_the_operator_gives_wins_over_what_is_found(uuids):
    found = describe_host("a", None, find_gpus(None), {}, {})
    assert found.slots == len(os.sched_getaffinity(0))
    assert found.resources["gpus"] == 4
    assert found.attributes["gpu_model"] == "NVIDIA H100 80GB HBM3"
    given = describe_host("a", 99, [], {"mem": 7}, {"arch": "z80"})
    assert (given.slots, given.resources, given.attributes) == (99, {"mem": 7}, {"arch": "z80"})


def test_the_command_line_describes_the_host(tmp_path):
    options = ("--mem=2G", "--resource=scratch=8", "--attribute=ib=True", "--attribute", "rack = a7")
    with LiveCluster(tmp_path).start(worker_args=options) as cluster:
        spec = cluster.hosts()["node1"].spec
    assert spec.resources == {"mem": 2048, "scratch": 8}
    assert (spec.attributes["ib"], spec.attributes["rack"]) == (True, "a7")
