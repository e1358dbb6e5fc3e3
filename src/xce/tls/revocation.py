"""The authority's list of revoked controllers, as a peer keeps it.

A controller refuses other revoked peers by itself, but a revoked controller must be refused by everyone else.
So the authority signs an X.509 revocation list, which anyone may carry. No revocation is ever undone: a list
is newer than another if it names all the same certificates and more. No clock is involved, and none expires.

`cryptography` is slow to import, so it is imported only once there is a list.
"""

import fcntl
import hashlib
import os
import ssl
from contextlib import suppress

from msgspec import Struct

from xce.errors import InputError
from xce.tls.identity import format_serial

MAX_LIST_BYTES = 48 * 1024  # about 900 controllers


def listed_serials(pem: bytes, authority_pem: str) -> frozenset[str] | None:
    """Return what a list revokes, or None if it is not a list that this authority signed."""
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

    try:
        key = x509.load_pem_x509_certificate(authority_pem.encode()).public_key()
        signed = x509.load_pem_x509_crl(pem)
        if isinstance(key, EllipticCurvePublicKey) and signed.is_signature_valid(key):
            return frozenset(format_serial(entry.serial_number) for entry in signed)
    except (ValueError, x509.InvalidVersion):
        pass
    return None


def serial_of(certificate_pem: str) -> str:
    from cryptography import x509

    return format_serial(x509.load_pem_x509_certificate(certificate_pem.encode()).serial_number)


class RevokedControllers(Struct):
    """The newest list that a peer has met. It is kept in the first of some folders that can be written."""

    authority_pem: str
    paths: tuple[str, ...]
    pem: bytes = b""
    serials: frozenset[str] = frozenset()

    @classmethod
    def of(cls, authority_pem: str, *folders: str) -> "RevokedControllers":
        """The file is named for the authority, so it outlasts a renewal of the credentials."""
        name = f"revoked-{hashlib.sha256(ssl.PEM_cert_to_DER_cert(authority_pem)).hexdigest()[:12]}.crl"
        return cls(authority_pem, tuple(os.path.join(folder, name) for folder in dict.fromkeys(folders)))

    def learn(self, pem: bytes) -> bool:
        """Hold a list in memory if it is the authority's and newer, and say whether it was."""
        serials = self.signed(pem)
        if serials is None or not serials > self.serials:
            return False
        self.pem, self.serials = pem, serials
        return True

    def signed(self, pem: bytes) -> frozenset[str] | None:
        """Return what a list revokes, or None if it is not the authority's."""
        if not pem:
            return None
        return self.serials if pem == self.pem else listed_serials(pem, self.authority_pem)

    def load(self) -> None:
        """Learn what is on disk, where another process may have put a newer list."""
        for path in filter(os.path.exists, self.paths):
            self.learn(self.read(path))

    def read(self, path: str) -> bytes:
        """Return the list in a file. Passing over a bad one could mean trusting a revoked controller."""
        try:
            with open(path, "rb") as file:
                pem = file.read(MAX_LIST_BYTES)
        except OSError as error:
            raise InputError(f"cannot read the revocation list {path}: {error.strerror}") from error
        if self.signed(pem) is None:
            raise InputError(
                f"{path} is not a revocation list of this cluster's authority; "
                "replace it with a copy of authority/revoked.crl"
            )
        return pem

    def save(self) -> str:
        """Keep the list on disk, and return where; or "" if no folder can be written."""
        for path in self.paths:
            with suppress(OSError):
                self._save_as(path)
                return path
        return ""

    def _save_as(self, path: str) -> None:
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        folder = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # or a slower process could put an older list back
            self.load()
            replace_file(path, self.pem)
            os.fsync(folder)
        finally:
            os.close(folder)


def replace_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace a file that holds no secret, in one step."""
    draft = f"{path}.{os.urandom(4).hex()}"
    try:
        with open(draft, "xb") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with suppress(OSError):
            os.unlink(draft)
