import os
import socket
import stat

from xce.directory import ClusterDirectory


def test_the_environment_chooses_the_directory(monkeypatch, tmp_path):
    monkeypatch.delenv("XCE_DIR", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert ClusterDirectory().path == str(tmp_path / "xce")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XCE_DIR", "lab")
    assert ClusterDirectory().database == str(tmp_path / "lab" / "cluster.db")


def test_a_long_and_accented_name_still_has_a_socket(tmp_path):
    directory = ClusterDirectory(tmp_path / ("é" * 100))
    directory.create()
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        with directory.socket_address() as address:
            server.bind(address)
        server.listen()
        with directory.socket_address() as address:
            client.connect(address)
    assert stat.S_ISSOCK(os.stat(directory.socket).st_mode)
    assert stat.S_IMODE(os.stat(directory.path).st_mode) == 0o700
