"""The sandbox dials loopback only. Every connection that it makes is checked here."""

from ipaddress import ip_address


def require(host: str) -> str:
    try:
        address = ip_address(host)
    except ValueError:
        raise ConnectionError(f"lookup {host}: no such host") from None
    if not (address.version == 4 and address.is_loopback):
        raise ConnectionError(f"dial tcp {host}: network is unreachable")
    return host
