"""A simulator of the part of Cloudflare's API that keeps DNS records. It refuses what it does not know."""

import ipaddress
import re
import uuid
from contextlib import contextmanager
from urllib.parse import parse_qsl

from tests.support import json_server

ZONE, ZONE_ID = "example.com", "0" * 31 + "1"
TOKEN, READ_ONLY_TOKEN = "planted-cloudflare-token-0123456789", "planted-cloudflare-reader-0123456789"

_DATES = dict.fromkeys(["created_on", "modified_on"], "2026-01-01T00:00:00Z")
_ZONE = {
    **{"id": ZONE_ID, "name": ZONE, "status": "active", "development_mode": 0, "name_servers": []},
    **{"account": {}, "meta": {}, "owner": {}, "plan": {}, **_DATES},
}
_FIELDS = {"type", "name", "content", "ttl", "proxied", "comment"}
# On the free plan.
_LONGEST_COMMENT = 100


class RefusalError(Exception):
    """Its arguments are the HTTP status, Cloudflare's code and the message."""


class Cloudflare:
    def __init__(self):
        self.url, self.records, self.writes = "", {}, 0
        self.is_throttled, self.loses_a_reply = False, False

    def settings(self):
        """Returns the zone's entry in `dnsZones`."""
        return {"kind": "cloudflare", "endpoint": self.url, "token": {"env": "DNS_CREDENTIAL"}}

    def lookup(self, name, kind="A"):
        return sorted(r["content"] for r in self.records.values() if (r["name"], r["type"]) == (name, kind))

    def add_by_hand(self, name, kind, value):
        self._store(uuid.uuid4().hex, {"name": name, "type": kind, "content": value, "ttl": 1})

    def delete_by_hand(self, name):
        self.records = {key: each for key, each in self.records.items() if each["name"] != name}

    def version(self):
        return self.writes

    def answer(self, method, url, headers, body):
        try:
            reply = self._route(method, url, headers.get("Authorization", "").removeprefix("Bearer "), body)
        except RefusalError as refusal:
            status, code, message = refusal.args
            errors = [{"code": code, "message": message}]
            return status, {"success": False, "errors": errors, "messages": [], "result": None}
        if method != "GET" and self.loses_a_reply:
            self.loses_a_reply = False
            return 502, {"success": False, "errors": [{"code": 10000, "message": "Bad gateway"}]}
        return 200, {"success": True, "errors": [], "messages": [], **reply}

    def _route(self, method, url, token, body):
        if self.is_throttled:
            raise RefusalError(429, 971, "Please wait and consider throttling your request speed")
        if token not in (TOKEN, READ_ONLY_TOKEN) or (method != "GET" and token != TOKEN):
            raise RefusalError(403, 10000, "Authentication error")
        path, query = url.path.removeprefix("/client/v4"), dict(parse_qsl(url.query))
        if (method, path) == ("GET", "/zones"):
            return _page([_ZONE], query, "name", most=50)
        if not (found := re.fullmatch(rf"/zones/{ZONE_ID}/dns_records(?:/(\w+))?", path)):
            raise RefusalError(404, 7003, f"Could not route to {path}")
        if found[1] and found[1] not in self.records:
            raise RefusalError(404, 81044, "Record does not exist.")
        match method, found[1]:
            case "GET", None:
                return _page(list(self.records.values()), query, "name.exact", most=5000)
            case "POST", None:
                return {"result": self._store(uuid.uuid4().hex, body)}
            case "PUT", str(key):
                return {"result": self._store(key, body)}
            case "DELETE", str(key):
                self.writes += 1
                return {"result": {"id": self.records.pop(key)["id"]}}
        raise RefusalError(405, 10000, "Method not allowed")

    def _store(self, key, fields):
        _validate(fields)
        for other in (each for id_, each in self.records.items() if id_ != key):
            if other["name"] == fields["name"] and "CNAME" in (other["type"], fields["type"]):
                raise RefusalError(400, 81053, "An A, AAAA, or CNAME record with that host already exists.")
            if all(other[each] == fields[each] for each in ("name", "type", "content")):
                raise RefusalError(400, 81058, "An identical record already exists.")
        self.writes += 1
        defaults = {"id": key, "proxied": False, "proxiable": True, "comment": None, "meta": {}, **_DATES}
        self.records[key] = defaults | fields
        return self.records[key]


def _validate(fields):
    if not {"type", "name", "content", "ttl"} <= fields.keys() <= _FIELDS:
        raise RefusalError(400, 9207, "Request body is invalid.")
    if not fields["name"].endswith(f".{ZONE}"):
        raise RefusalError(400, 9000, "DNS name is invalid.")
    if not (isinstance(fields["ttl"], int) and (fields["ttl"] == 1 or 60 <= fields["ttl"] <= 86400)):
        raise RefusalError(400, 9021, "TTL must be between 60 and 86400 seconds, or 1 for Automatic.")
    if len(fields.get("comment") or "") > _LONGEST_COMMENT:
        raise RefusalError(400, 9313, "DNS record comment is too long.")
    try:
        if fields["type"] == "A":
            ipaddress.IPv4Address(fields["content"])
    except ValueError:
        raise RefusalError(400, 9005, "Content for A record must be a valid IPv4 address.") from None


def _page(items, query, by_name, most):
    page, size = int(query.get("page", 1)), int(query.get("per_page", 20))
    if query.keys() - {"page", "per_page", by_name} or not 5 <= size <= most:
        raise RefusalError(400, 1004, "Invalid query parameter.")
    chosen = [each for each in items if each["name"] == query.get(by_name, each["name"]).lower()]
    shown = chosen[(page - 1) * size : page * size]
    counts = {"count": len(shown), "total_count": len(chosen), "total_pages": -(-len(chosen) // size)}
    return {"result": shown, "result_info": {"page": page, "per_page": size, **counts}}


@contextmanager
def serving():
    cloudflare = Cloudflare()
    with json_server.serving(cloudflare.answer) as url:
        cloudflare.url = f"{url}/client/v4"
        yield cloudflare
