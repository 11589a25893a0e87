"""Says which certificates a camera's encrypted stream may have, and why one is refused."""

import socket
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import certifi

from htsnet_jax.messages import UserError

_PORTS = {"rtsps": 322, "https": 443}


def trusted_file(certificate: Path | None) -> str:
    """FFmpeg does not find the system's own."""
    return str(certificate or ssl.get_default_verify_paths().cafile or certifi.where())


def context(certificate: Path | None) -> ssl.SSLContext:
    """A camera with its own certificate is known by that, whatever name the certificate gives."""
    try:
        trusting = ssl.create_default_context(cafile=trusted_file(certificate))
    except OSError:
        raise UserError(f"--certificate {certificate} is not a certificate in PEM form.") from None
    trusting.check_hostname = certificate is None
    return trusting


def ffmpeg_options(url: str, certificate: Path | None, timeout_s: float) -> dict[str, str]:
    """They make FFmpeg trust what `context` does."""
    options = {"tls_verify": "1", "ca_file": trusted_file(certificate)}
    if certificate and (shown := _certificate_of(url, certificate, timeout_s)):
        names = [name for _, name in shown.get("subjectAltName", ())]
        names += [name for part in shown["subject"] for key, name in part if key == "commonName"]
        options |= {"verifyhost": names[0]} if names else {}
    return options


def problem_with(url: str, certificate: Path | None, timeout_s: float) -> str:
    """What is wrong with the camera's certificate, if anything. FFmpeg's errors do not say."""
    try:
        _certificate_of(url, certificate, timeout_s)
    except ssl.SSLCertVerificationError as error:
        return (
            f"its certificate is not trusted ({error.verify_message}). If it is the camera's own, "
            "save it as a PEM file and give that as --certificate"
        )
    except (OSError, ValueError):
        pass
    return ""


def _certificate_of(url: str, certificate: Path | None, timeout_s: float) -> Any:
    """The camera's verified certificate, or None if the URL has no TLS."""
    if (parts := urlsplit(url)).scheme not in _PORTS:
        return None
    address = parts.hostname, parts.port or _PORTS[parts.scheme]
    with (
        socket.create_connection(address, timeout_s) as plain,
        context(certificate).wrap_socket(plain, server_hostname=parts.hostname) as secure,
    ):
        return secure.getpeercert()
