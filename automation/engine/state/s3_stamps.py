"""Lists the stacks in an S3 backend with their ETags, in one request for every 500 stacks."""

from datetime import timedelta
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlsplit

import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tenantry.clients import s3
from tenantry.clients.request_log import trace

if TYPE_CHECKING:
    from obstore.store import S3Config

_TIMEOUT = timedelta(seconds=10)


def read(url: str, stacks_folder: str) -> dict[str, str] | None:
    """Returns each stack's stamp, or None if the bucket cannot be listed with the environment's login."""
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query))
    if "profile" in query or not s3.has_login():
        return None
    path = "/".join(filter(None, [query.get("prefix", "").strip("/"), parts.path.strip("/"), stacks_folder]))
    try:
        store = S3Store(
            parts.netloc,
            config=server_of(query),
            client_options={"allow_http": True, "timeout": _TIMEOUT},
            retry_config={"max_retries": 1, "retry_timeout": _TIMEOUT},
        )
        files = obstore.list_with_delimiter(store, path)["objects"]
    except (BaseError, OSError, ValueError):
        trace("state", f"list {parts.netloc}", "failed")
        return None
    trace("state", f"list {parts.netloc}", "ok")
    stamps = {}
    for file in files:
        stack, _, ending = file["path"].rpartition("/")[2].partition(".")
        if ending in ("json", "json.gz"):
            stamps[stack] = f"{file['size']} {file['e_tag'] or file['last_modified'].timestamp()}"
    return stamps


def server_of(query: dict[str, str]) -> "S3Config":
    """Translates the options of Pulumi's URL."""
    server: S3Config = {}
    if region := query.get("region"):
        server["region"] = region
    if endpoint := query.get("endpoint"):
        is_plain = "true" in (query.get("disableSSL"), query.get("disable_https"))
        server["endpoint"] = (
            endpoint if "://" in endpoint else f"{'http' if is_plain else 'https'}://{endpoint}"
        )
    return server
