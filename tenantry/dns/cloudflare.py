"""A zone at Cloudflare. A record's comment is its owner mark."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import Any

import requests

from tenantry.clients.connections import connection_failure, system_bundle
from tenantry.dns.zone import ADDRESS_TYPES, DnsError, Entry, Zone

_TIMEOUT = 30
_PER_PAGE = 50
_NO_SUCH_RECORD = 81044


class CloudflareZone(Zone):
    def __init__(self, domain: str, endpoint: str, token: str) -> None:
        self._domain, self._endpoint, self._token = domain, endpoint, token.strip()

    def entries(self, name: str) -> list[Entry]:
        return [
            Entry(
                each["type"],
                # Cloudflare's proxy passes only web traffic, so such a name leads elsewhere.
                f"{each['content']} (proxied)" if each.get("proxied") else each["content"],
                each["ttl"],
                each.get("comment") or "",
                each["id"],
            )
            for each in self._list(self._records, {"name.exact": name})
            # A filter that is not understood is ignored.
            if each["name"] == name and each["type"] in ADDRESS_TYPES
        ]

    def replace(self, name: str, old: Sequence[Entry], new: Entry | None) -> None:
        if new:
            kept = min(old, key=lambda each: each.value != new.value, default=None)
            fields = {"type": new.type, "content": new.value, "ttl": new.ttl, "comment": new.owner}
            record = {"name": name, "proxied": False, **fields}
            if kept:
                self._call("PUT", f"{self._records}/{kept.id}", json=record)
            else:
                self._call("POST", self._records, json=record)
            old = [each for each in old if each is not kept]
        for each in old:
            self._call("DELETE", f"{self._records}/{each.id}")

    @cached_property
    def _records(self) -> str:
        """The path of the records of the zone that holds the domain, which may be a part of it."""
        labels = self._domain.split(".")
        for name in (".".join(labels[first:]) for first in range(len(labels) - 1)):
            for zone in self._list("/zones", {"name": name}):
                if zone["name"] == name:
                    return f"/zones/{zone['id']}/dns_records"
        raise DnsError(
            f"Cloudflare shows this token no zone that holds {self._domain}. "
            "Give it Zone:Read and DNS:Edit on that zone."
        )

    def _list(self, path: str, filters: dict[str, str]) -> Iterator[Any]:
        for page in count(1):
            reply = self._call("GET", path, params={**filters, "page": page, "per_page": _PER_PAGE})
            yield from reply["result"]
            if len(reply["result"]) < _PER_PAGE:
                return

    def _call(self, method: str, path: str, **arguments: Any) -> Any:
        # requests would quote a header that it refuses.
        if not (self._token.isascii() and self._token.isprintable()):
            raise DnsError(f"The token of {self._domain} is not one line of text. Copy it again.")
        try:
            reply = requests.request(
                method,
                self._endpoint + path,
                headers={"Authorization": f"Bearer {self._token}"},
                # Keeps ~/.netrc from replacing the token.
                auth=lambda request: request,
                timeout=_TIMEOUT,
                verify=str(system_bundle()),
                allow_redirects=False,
                **arguments,
            )
            body = reply.json()
        except requests.JSONDecodeError:
            raise DnsError(
                f"{self._endpoint} answered HTTP {reply.status_code}, and not as Cloudflare's API does."
            ) from None
        except requests.RequestException as error:
            raise DnsError(f"Zone {self._domain}: {connection_failure(self._endpoint, error)}.") from None
        errors = body.get("errors") or []
        if body.get("success") or (method == "DELETE" and _NO_SUCH_RECORD in (e["code"] for e in errors)):
            return body
        reasons = "; ".join(f"{each['message']} ({each['code']})" for each in errors)
        raise DnsError(f"Cloudflare refused a request for {self._domain}: {reasons}.{_remedy(reply)}")


def _remedy(reply: requests.Response) -> str:
    if reply.status_code == 429:
        return f" Run again in {reply.headers.get('Retry-After', 300)} s."
    if reply.status_code in (401, 403):
        return " The token needs Zone:Read and DNS:Edit on the zone."
    return ""
