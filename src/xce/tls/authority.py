"""The cluster's certificate authority: a private folder with its key and a list of what it has issued.

A peer's private key is written once, into that peer's credentials file, and is not kept here. The list
only remembers serial numbers: it is the controller's store that makes a revocation count, and for a
controller's own certificate the signed list in `revoked.crl`.
"""

import os
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from xce.errors import InputError
from xce.tls.credentials import SERVER_NAME
from xce.tls.identity import DEFAULT_DAYS, Role, format_serial
from xce.tls.revocation import MAX_LIST_BYTES, listed_serials, replace_file

AUTHORITY_DAYS = 30 * 365
CLOCK_SKEW = timedelta(days=1)


class Issued(msgspec.Struct, frozen=True):
    name: str
    role: Role
    serial: str
    expires: datetime
    revoked: bool = False


class Authority:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder)
        try:
            pem = (self._folder / "authority.pem").read_bytes()
            key = serialization.load_pem_private_key(pem, None)
            self._certificate = x509.load_pem_x509_certificate(pem)
        except FileNotFoundError:
            raise InputError(
                f"there is no authority in {folder}; make one with `xceadmin cert init HOST`, "
                "or run this on the machine that has it"
            ) from None
        except ValueError as error:
            raise InputError(f"the authority in {folder} is damaged; restore it from a backup") from error
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._key = key
        self.controllers = tuple((self._folder / "controllers").read_text().split())
        self.pem = self._certificate.public_bytes(serialization.Encoding.PEM).decode()
        self.list_path = self._folder / "revoked.crl"

    @classmethod
    def create(cls, folder: str | os.PathLike[str], controllers: Sequence[str]) -> "Authority":
        """Make an authority, or keep the one that is there, and note where the controllers listen."""
        folder = Path(folder)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / "issued").mkdir(exist_ok=True)
        (folder / "controllers").write_text("\n".join(controllers) + "\n")
        if not (folder / "authority.pem").exists():
            key = ec.generate_private_key(ec.SECP256R1())
            name = x509.Name.from_rfc4514_string(f"CN=XCE {os.urandom(4).hex()}")
            certificate = _draft(name, name, key, AUTHORITY_DAYS).sign(key, hashes.SHA256())
            _write_secret(folder / "authority.pem", _pem(key, certificate))
        return cls(folder)

    def issue(self, name: str, role: Role, path: str | os.PathLike[str], days: int = DEFAULT_DAYS) -> Issued:
        """Write a new credentials file at `path`."""
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name, re.ASCII):
            raise InputError(
                f"{name[:70]!r} cannot name a certificate; use a login or host name of up to 64 letters, "
                "digits and . _ - @"
            )
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name.from_rfc4514_string(f"CN={name},OU={role}")
        purposes = [ExtendedKeyUsageOID.CLIENT_AUTH]
        draft = _draft(subject, self._certificate.subject, key, days)
        if role is Role.CONTROLLER:
            purposes.append(ExtendedKeyUsageOID.SERVER_AUTH)
            draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), False)
        certificate = (
            draft.add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
            .sign(self._key, hashes.SHA256())
        )
        issued = Issued(name, role, format_serial(certificate.serial_number), certificate.not_valid_after_utc)
        fields = f"name: {name}\nrole: {role}\ncontrollers: {', '.join(self.controllers)}\n"
        heading = f"XCE credentials. They hold a private key: keep them to yourself.\n{fields}\n"
        _write_secret(Path(path), heading.encode() + _pem(key, certificate, self._certificate) + self._list())
        self._note(issued)
        return issued

    def issued(self) -> list[Issued]:
        files = (self._folder / "issued").glob("*.json")
        entries = [msgspec.json.decode(file.read_bytes(), type=Issued) for file in files]
        return sorted(entries, key=lambda entry: (entry.role, entry.name, entry.expires))

    def sign_list(self, serials: Iterable[str], known: bytes = b"") -> bytes:
        """Return a list that revokes these controllers, and all that were revoked before.

        `known` is the cluster's list, which is ahead of this folder's if that was restored from a backup.
        """
        revoked = {one.serial for one in self.issued() if one.revoked and one.role is Role.CONTROLLER}
        revoked.update(serials, *(listed_serials(pem, self.pem) or () for pem in (self._list(), known)))
        now = datetime.now(UTC)
        draft = (
            x509.CertificateRevocationListBuilder()
            .issuer_name(self._certificate.subject)
            .last_update(now - CLOCK_SKEW)
            .next_update(self._certificate.not_valid_after_utc)
            .add_extension(x509.CRLNumber(len(revoked)), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
        )
        for serial in sorted(revoked):
            entry = x509.RevokedCertificateBuilder().serial_number(int(serial, 16)).revocation_date(now)
            draft = draft.add_revoked_certificate(entry.build())
        pem = draft.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        if len(pem) > MAX_LIST_BYTES:
            raise InputError(f"one authority cannot revoke {len(revoked):,} controllers; make a new one")
        replace_file(self.list_path, pem)
        return pem

    def _list(self) -> bytes:
        return self.list_path.read_bytes() if self.list_path.exists() else b""

    def note_revoked(self, issued: Issued) -> None:
        self._note(msgspec.structs.replace(issued, revoked=True))

    def _note(self, issued: Issued) -> None:
        replace_file(self._folder / "issued" / f"{issued.serial}.json", msgspec.json.encode(issued))


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    """Only the authority's own certificate, whose subject is its issuer, may sign others."""
    now, ca = datetime.now(UTC), subject == issuer
    unused = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement")
    denied = dict.fromkeys((*unused, "encipher_only", "decipher_only"), False)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.BasicConstraints(ca, path_length=0 if ca else None), critical=True)
        .add_extension(x509.KeyUsage(not ca, key_cert_sign=ca, crl_sign=ca, **denied), critical=True)
    )


def _pem(key: ec.EllipticCurvePrivateKey, *certificates: x509.Certificate) -> bytes:
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return secret + b"".join(certificate.public_bytes(pem) for certificate in certificates)


def _write_secret(path: Path, content: bytes) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise InputError(f"{path} already exists; remove it or choose another file") from None
    with open(descriptor, "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(descriptor)
