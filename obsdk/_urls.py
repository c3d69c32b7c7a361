"""URLs as httpx should be given them."""

from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import httpx


@lru_cache(maxsize=8)
def split_login(url: str) -> "tuple[httpx.URL, tuple[str, str] | None]":
    """The URL without its user and password, and those for `auth=`: httpx logs every URL that it is given."""
    import httpx  # Local sources should not pay for it.

    address = httpx.URL(url)
    return address.copy_with(userinfo=b""), (address.username, address.password) if address.userinfo else None
