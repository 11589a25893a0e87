"""Opens a camera's HTTP stream, with its password. It follows no redirect, and uses no proxy."""

import hashlib
import ssl
import urllib.request
from typing import Any
from urllib.parse import unquote, urlsplit

_DIGESTS = {"SHA-256": hashlib.sha256, "MD5": hashlib.md5}
"""The strongest comes first."""


class _Digest(urllib.request.HTTPDigestAuthHandler):
    """urllib's own reads only the first challenge, and in older versions lacks SHA-256."""

    def http_error_401(self, request: Any, _file: Any, _code: int, _text: str, headers: Any) -> Any:
        offered = {}
        for challenge in headers.get_all("www-authenticate", ()):
            scheme, _, rest = challenge.partition(" ")
            if scheme.lower() == "digest":
                values = urllib.request.parse_keqv_list(urllib.request.parse_http_list(rest))
                offered[values.get("algorithm", "MD5").upper()] = challenge
        # A request that has been answered already has the wrong password.
        for name in () if request.has_header("Authorization") else _DIGESTS:
            if name in offered:
                return self.retry_http_digest_auth(request, offered[name])
        return None

    def get_algorithm_impls(self, algorithm: str) -> Any:
        def digest(text: str) -> str:
            return _DIGESTS[algorithm.upper()](text.encode()).hexdigest()

        return digest, lambda secret, data: digest(f"{secret}:{data}")


class _Basic(urllib.request.HTTPBasicAuthHandler):
    """It never sends the password in plain text to a camera that offers a digest."""

    def http_error_401(self, request: Any, file: Any, code: int, text: str, headers: Any) -> Any:
        if "digest" in " ".join(headers.get_all("www-authenticate", ())).lower().split():
            return None
        return super().http_error_401(request, file, code, text, headers)


def open_url(url: str, context: ssl.SSLContext, timeout_s: float) -> Any:
    parts, opener = urlsplit(url), urllib.request.OpenerDirector()
    address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    if parts.username:
        user, password = unquote(parts.username), unquote(parts.password or "")
        passwords.add_password(None, address, user, password)
    for handler in (
        urllib.request.HTTPHandler(),
        urllib.request.HTTPSHandler(context=context),
        _Digest(passwords),
        _Basic(passwords),
        urllib.request.HTTPErrorProcessor(),
        urllib.request.HTTPDefaultErrorHandler(),
    ):
        opener.add_handler(handler)
    return opener.open(address, timeout=timeout_s)
