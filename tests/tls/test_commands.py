import json

import pytest
from click.testing import CliRunner

from xce.cli.cert import cert
from xce.errors import XceError


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("XCE_DIR", str(tmp_path / "cluster"))
    monkeypatch.delenv("XCE_CREDENTIALS", raising=False)
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(cert, line.split(), catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("ada", "nothing was revoked: no controller"), ("bob", "no such")],
)
def test_a_revocation_that_would_not_count_is_refused_and_not_listed(run, name, complaint):
    run("init head")
    run("issue ada --role user")
    with pytest.raises(XceError, match=complaint):
        run(f"revoke {name}")
    assert [one["revoked"] for one in json.loads(run("list --json"))] == [False, False]


def test_a_name_that_is_also_a_controllers_is_revoked_by_role(run):
    run("init head")
    for role in ("controller", "worker"):
        run(f"issue head --role {role} -o {role}-head.pem")
    with pytest.raises(XceError, match=r"nothing was revoked.*--role"):
        run("revoke head")


def test_issuing_needs_an_authority(run):
    with pytest.raises(XceError, match="xceadmin cert init"):
        run("issue ada --role user")
