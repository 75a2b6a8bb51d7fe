"""How Talos finds a config in a server's user data."""

import base64
import binascii
import gzip
import zlib
from contextlib import suppress

_GZIP = b"\x1f\x8b\x08"


def decode(user_data: str | bytes, platform: str) -> str:
    """Returns the config, or "" if there is none. Raises ValueError if the archive is damaged."""
    data = user_data.encode() if isinstance(user_data, str) else user_data
    if platform == "openstack" and data.startswith(b"#cloud-config"):
        return ""
    if platform == "nocloud" and data.partition(b"\n")[0].strip() == b"#cloud-config":
        return ""
    if platform == "hcloud":
        with suppress(binascii.Error):
            # Go's decoder skips line ends, and nothing else.
            data = base64.b64decode(data.translate(None, b"\r\n"), validate=True)
    try:
        return (gzip.decompress(data) if data.startswith(_GZIP) else data).decode(errors="replace")
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"error unzipping machine config: {error}") from None
