import pytest

from xce.workloads.load import load_any_cluster, load_workload


@pytest.fixture
def save(tmp_path):
    def save(content, name="input"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def load(save):
    return lambda content, **options: load_workload(save(content), **options)


@pytest.fixture
def load_cluster(save):
    return lambda content: load_any_cluster(save(content, "cluster"))
