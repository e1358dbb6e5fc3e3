"""Who a peer is. In a certificate, the common name is the name, and the unit is the role."""

import pwd
from enum import StrEnum
from typing import Any

from msgspec import Struct

DEFAULT_DAYS = 5 * 365  # that a certificate lasts


class Role(StrEnum):
    CONTROLLER = "controller"
    SCHEDULER = "scheduler"
    WORKER = "worker"  # named for its host
    ADMIN = "admin"  # named for a login, as a user is
    USER = "user"


class Identity(Struct, frozen=True):
    name: str
    role: Role
    serial: str  # of the certificate; revocation goes by it


def login_name(uid: int) -> str:
    """Return the name that a user of this machine goes by."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def format_serial(number: int) -> str:
    return f"{number:x}"


def peer_identity(certificate: dict[str, Any]) -> Identity:
    """Return the identity in what `SSLSocket.getpeercert()` gives after a verified handshake."""
    subject = dict(pair for part in certificate["subject"] for pair in part)
    serial = format_serial(int(certificate["serialNumber"], 16))
    return Identity(subject["commonName"], Role(subject["organizationalUnitName"]), serial)
