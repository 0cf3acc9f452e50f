"""Who may ask: keys and their owners, and the `Host` and `Origin` checks that keep web pages out."""

import hashlib
import hmac
import ipaddress
import os
import secrets
import sys
from functools import lru_cache
from urllib.parse import urlsplit

from cumulant_service.http.problems import Problem
from cumulant_service.process.settings import CannotStart, Settings

DEFAULT_OWNER = "default"


class Guard:
    def __init__(self, settings: Settings, holds_data: bool) -> None:
        """A worker serves no models or jobs, so it makes no key for itself."""
        self._owners = _configured_keys(settings.api_keys.get_secret_value())
        self._hosts = {_host_name(host.strip()) for host in settings.allowed_hosts.split(",") if host.strip()}
        local = is_loopback(settings.host)
        self._checks_host = (local or bool(self._hosts)) and "*" not in self._hosts
        self._checks_origin = local
        if holds_data and not local and not self._owners:
            self._owners = {_digest(_generated_key(settings)): DEFAULT_OWNER}

    def check_place(self, host: str, origin: str | None) -> None:
        if self._checks_host and not (is_loopback(name := _host_name(host)) or name in self._hosts):
            raise Problem("forbidden", "Host: this name is not served. Add it to --allowed-hosts.")
        if self._checks_origin and origin is not None:
            place = origin.partition("://")[2]
            if not place or (place.lower() != host.lower() and _host_name(place) not in self._hosts):
                raise Problem("forbidden", "Origin: pages of other sites may not use this server.")

    def owner(self, authorization: str) -> str:
        if not self._owners:
            return DEFAULT_OWNER
        scheme, _, token = authorization.partition(" ")
        given = _digest(token.strip())
        # Every key is compared, and in constant time.
        owners = [owner for digest, owner in self._owners.items() if hmac.compare_digest(digest, given)]
        if scheme.lower() != "bearer" or not owners:
            raise Problem("unauthorized", "Authorization: send a valid key, as `Bearer KEY`.")
        return owners[0]


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _host_name(place: str) -> str:
    try:
        return urlsplit(f"//{place}").hostname or ""
    except ValueError:
        return ""


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _configured_keys(text: str) -> dict[bytes, str]:
    owners: dict[bytes, str] = {}
    for number, entry in enumerate(filter(None, map(str.strip, text.split(","))), 1):
        owner, named, token = map(str.strip, entry.partition(":"))
        if not named:
            owner, token = _digest(entry).hex(), entry
        if not (owner and token and token.isascii()):
            raise CannotStart(f"CUMULANT_API_KEYS: entry {number} must be `owner:token` or a token, in ASCII.")
        if owners.setdefault(_digest(token), owner) != owner:
            raise CannotStart(f"CUMULANT_API_KEYS: entry {number} repeats the token of another owner.")
    if text.strip() and not owners:
        raise CannotStart("CUMULANT_API_KEYS: it holds no key.")
    return owners


def _generated_key(settings: Settings) -> str:
    if not settings.store_url.startswith("sqlite"):
        raise CannotStart(
            f"Serving on {settings.host} needs a key. With PostgreSQL, set CUMULANT_API_KEYS so that replicas agree."
        )
    path = settings.data_dir / "api-key"
    if not (path.exists() and path.read_text().strip()):
        with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(secrets.token_urlsafe(32) + "\n")
    key = path.read_text().strip()
    print(
        f"This server needs a key, which it keeps in {path}:\n    Authorization: Bearer {key}",
        file=sys.stdout,
        flush=True,
    )
    return key
