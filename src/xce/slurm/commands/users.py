"""This machine's users and groups."""

import grp
import pwd
from contextlib import suppress
from functools import cache

from xce.slurm.commands.syntax import items

NOBODY = 65534  # the id of a user who has no account on this machine


@cache
def account_of(user: str) -> pwd.struct_passwd | None:
    with suppress(KeyError, ValueError, OverflowError):
        return pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    return None


def uid_of(user: str) -> int:
    return account.pw_uid if (account := account_of(user)) else NOBODY


def gid_of(user: str) -> int:
    return account.pw_gid if (account := account_of(user)) else NOBODY


@cache
def group_of(user: str) -> str:
    with suppress(KeyError):
        return grp.getgrgid(gid_of(user)).gr_name
    return str(gid_of(user))


def user_names(text: str) -> list[str]:
    """Read a list of logins and numeric ids."""
    return [account.pw_name if (account := account_of(each)) else each for each in items(text)]


@cache
def members_of(group: str) -> list[str]:
    with suppress(KeyError):
        entry = grp.getgrnam(group)
        return [*entry.gr_mem, *(each.pw_name for each in pwd.getpwall() if each.pw_gid == entry.gr_gid)]
    return []


def groups_of(user: str) -> frozenset[str]:
    return frozenset([group_of(user), *(each.gr_name for each in _groups() if user in each.gr_mem)])


_groups = cache(grp.getgrall)
