import ssl
import stat

import pytest

from xce.errors import InputError
from xce.tls.authority import Authority
from xce.tls.credentials import SERVER_NAME, load_credentials, parse_addresses
from xce.tls.identity import Identity, Role, peer_identity


@pytest.fixture
def authority(tmp_path):
    return Authority.create(tmp_path / "authority", ["head:7117", "[::1]:9"])


@pytest.fixture
def issue(authority, tmp_path):
    def issue(name, role, by=authority, **options):
        by.issue(name, role, tmp_path / name, **options)
        return load_credentials(tmp_path / name)

    return issue


def shake_hands(server_context, client_context):
    """Run a handshake in memory, and return the certificate that the server saw."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context.wrap_bio(down, up, server_hostname=SERVER_NAME)
    server = server_context.wrap_bio(up, down, server_side=True)
    for side in (client, server):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()
    server.do_handshake()
    return server.getpeercert()


def test_the_controller_learns_the_name_role_and_serial_of_a_peer(authority, issue):
    client = issue("node1", Role.WORKER).client_context()
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    seen = shake_hands(issue("head", Role.CONTROLLER).server_context(), client)
    assert peer_identity(seen) == Identity("node1", Role.WORKER, authority.issued()[1].serial)


def test_editing_the_role_in_the_file_changes_nothing_for_the_controller(issue, tmp_path):
    issue("ada", Role.USER)
    file = tmp_path / "ada"
    file.write_text(file.read_text().replace("role: user", "role: admin"))
    seen = shake_hands(
        issue("head", Role.CONTROLLER).server_context(), load_credentials(file).client_context()
    )
    assert peer_identity(seen).role is Role.USER


def test_a_foreign_certificate_is_refused(issue, tmp_path):
    controller = issue("head", Role.CONTROLLER)
    stranger = issue(
        "ada", Role.ADMIN, by=Authority.create(tmp_path / "other", ["head:7117"])
    ).client_context()
    stranger.load_verify_locations(cadata=controller.authority_pem)
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(controller.server_context(), stranger)


def test_an_expired_certificate_is_refused(issue):
    expired = issue("ada", Role.USER, days=-0.5)
    with pytest.raises(ssl.SSLCertVerificationError, match="expired"):
        shake_hands(issue("head", Role.CONTROLLER).server_context(), expired.client_context())


def test_a_worker_cannot_pose_as_the_controller(issue):
    impostor = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    impostor.load_cert_chain(issue(SERVER_NAME, Role.WORKER).path)
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(impostor, issue("ada", Role.USER).client_context())


def test_keys_are_private_and_never_overwritten(authority, issue, tmp_path):
    issue("ada", Role.USER)
    for file in (tmp_path / "ada", tmp_path / "authority" / "authority.pem"):
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
    with pytest.raises(InputError, match="already exists"):
        issue("ada", Role.ADMIN)
    (tmp_path / "ada").chmod(0o644)
    with pytest.raises(InputError, match="chmod 600"):
        load_credentials(tmp_path / "ada")


def test_a_second_init_keeps_the_authority_and_takes_the_new_addresses(issue, tmp_path):
    before = issue("ada", Role.USER)
    after = issue("bob", Role.USER, by=Authority.create(tmp_path / "authority", ["standby:1"]))
    assert after.authority_pem == before.authority_pem
    assert (before.controllers, after.controllers) == (("head:7117", "[::1]:9"), ("standby:1",))


def test_credentials_survive_a_windows_editor(issue, tmp_path):
    clean = issue("ada", Role.USER)
    file = tmp_path / "ada"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert load_credentials(file) == clean
    assert shake_hands(issue("head", Role.CONTROLLER).server_context(), clean.client_context())


@pytest.mark.parametrize(
    "damage", [lambda text: text[:-200], lambda text: text.replace("MI", "AA"), str.lower]
)
def test_damaged_credentials_are_a_clear_error(issue, tmp_path, damage):
    issue("ada", Role.USER)
    file = tmp_path / "ada"
    file.write_text(damage(file.read_text()))
    with pytest.raises(InputError, match="copy it again"):
        load_credentials(file).client_context()


def test_addresses_get_the_default_port_and_nonsense_is_refused():
    assert parse_addresses("a, b:1;[::1]") == ("a:7117", "b:1", "[::1]:7117")
    for text in ("a:0", "a:70000", "https://a", "::1"):
        with pytest.raises(InputError, match="not an address"):
            parse_addresses(text)
