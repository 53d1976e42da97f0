"""SHA-256 for keys and fingerprints."""

from typing import Any


def sha256(data: bytes = b"") -> Any:
    import hashlib  # it loads OpenSSL, which `import onecopy` should not pay for

    return hashlib.sha256(data)


def digest_of_repr(value: object) -> str:
    """The hex digest of a value whose repr is the same in every process."""
    return str(sha256(ascii(value).encode()).hexdigest())
