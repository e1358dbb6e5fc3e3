import socket

import pytest

from xce.controller.listeners import Listening
from xce.errors import InputError
from xce.tls.authority import Authority
from xce.tls.identity import Role


def test_what_listen_leaves_out_comes_from_the_credentials(tmp_path, monkeypatch):
    path = str(tmp_path / "controller.pem")
    Authority.create(str(tmp_path / "ca"), ["one.lab:7001", "two.lab:7002"]).issue("c", Role.CONTROLLER, path)

    def resolve(listen, hostname="two", advertise=None):
        monkeypatch.setattr(socket, "gethostname", lambda: hostname)
        listening = Listening.of(listen, path, advertise)
        return listening.host, listening.port, listening.advertised

    assert resolve(":") == ("", 7002, "two.lab:7002")
    assert resolve(":", "other") == ("", 7001, "")
    assert resolve("9000") == resolve(":9000") == ("", 9000, "two.lab:9000")
    assert resolve("one.lab") == ("one.lab", 7001, "one.lab:7001")
    assert resolve("[::1]:9000") == ("::1", 9000, "[::1]:9000")
    assert resolve("0.0.0.0:9000", advertise="front:1") == ("0.0.0.0", 9000, "front:1")
    for bad in ("a,b", ":99999", "a:b"):
        with pytest.raises(InputError, match="address"):
            resolve(bad)
