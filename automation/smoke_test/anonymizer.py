"""Replaces what tells whose site it is with placeholders. The same thing always gets the same one.

Addresses, logins and dotted names are known by their form, so that those in a log are found too. When in
doubt it replaces, but the fields of Tenantry's files stay, since remedies name them. Other names must be
given.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import quote

from tenantry.automation.smoke_test.field_names import is_field

# A word may also start after an escape, as in JSON or in a URL.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-Fa-f]{2}))"
_END = r"(?![A-Za-z0-9])"
_PLACEHOLDER = r"\[[a-z]+(?:-\d+)?\]"
_WORD = r"\w(?:[-.\w]*\w)?"
# A user, and the name of its token if one follows.
_LOGIN = re.compile(rf"(?<![-+.\w])([-+.\w]+(?:@|%40)(?!sha256:|v\d+\.\d){_WORD})(?:(?:!|%21)({_WORD}))?")
# A value in a certificate's subject or issuer, unless it is a placeholder already.
_SUBJECT = re.compile(rf"({_START}(?:CN|OU|O|L|ST|DC)=)(?!{_PLACEHOLDER}(?![- \w]))([^,/\"'()\\\n]{{1,64}})")
_URL_HOST = re.compile(r"(?<=://)[A-Za-z0-9](?:[-.\w]*\w)?")
_DOTTED_NAME = re.compile(
    rf"(?<![-\w])(?:[-\w]{{1,63}}\.){{1,20}}[A-Za-z]{{2}}[-A-Za-z0-9]{{0,61}}(?<!-){_END}"
)
_IPV4 = re.compile(r"(?<!\d\.)(?:(?<!\d)|(?<=%[0-9A-Fa-f]{2}))\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)")
_IPV6 = re.compile(rf"{_START}(?:[0-9A-Fa-f]{{0,4}}:){{2,7}}(?:[0-9A-Fa-f]{{1,4}}|:){_END}")
# Also a certificate's fingerprint, and the name that Linux makes of a MAC address.
_MAC = re.compile(rf"{_START}(?:(?:[0-9A-Fa-f]{{2}}:){{5,}}[0-9A-Fa-f]{{2}}|enx[0-9a-f]{{12}}){_END}")

_PUBLIC_DOMAINS = (
    *("cluster.local", "k8s.io", "kubernetes.io", "helm.sh", "talos.dev", "sinextra.dev", "pulumi.com"),
    *("docker.io", "ghcr.io", "quay.io", "github.com", "golang.org", "time.cloudflare.com"),
)
# They tell nothing, and replacing them would garble paths and logins such as /etc/pve and tenantry@pve.
_DEFAULT_HOSTS = ("pve", "proxmox", "localhost")
_FILE_SUFFIXES = (
    *("backup", "cfg", "conf", "crt", "img", "json", "key", "kubeconfig", "lock", "log", "pem", "raw"),
    *("qcow2", "sock", "toml", "yaml", "yml"),
)
# Some are countries' domains too, so they count only after a single word.
_SHORT_FILE_SUFFIXES = ("go", "md", "pm", "py")
_COMMON_DOMAINS = ("com", "net", "org", "local", "lan", "internal")
_EVERYONES_ADDRESSES = ("0.0.0.0", "127.0.0.1", "::", "::1")


def hosts_in_urls(text: str) -> dict[str, str]:
    """Returns the hosts of the text's URLs, as names for an `Anonymizer`."""
    return dict.fromkeys(_URL_HOST.findall(text), "host")


def names_in_image(image: str) -> dict[str, str]:
    """Returns a container image's registry and repository, as names for an `Anonymizer`."""
    registry, _, rest = image.partition("@")[0].partition("/")
    if not (repository := rest.partition(":")[0]):
        return {}
    return hosts_in_urls(f"://{registry}") | dict.fromkeys([repository, quote(repository, safe="")], "path")


class Anonymizer:
    def __init__(self, names: Mapping[str, str], keep: str) -> None:
        """`names` maps each private name or path to what it is. `keep` stays, even if it has one in it."""
        self._kinds = {
            name.lower(): kind
            for name, kind in names.items()
            if re.search("[A-Za-z]", name) and not _is_public(name)
        }
        paths = [name for name in self._kinds if "/" in name or "%2f" in name]
        self._paths = _any_of(paths)
        self._names = re.compile(
            rf"({_PLACEHOLDER}|{_any_of([keep]).pattern})|{_any_of([*self._kinds]).pattern}", re.IGNORECASE
        )
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)

    def __call__(self, text: str) -> str:
        text = self._paths.sub(lambda found: self._placeholder("path", found[0]), text)
        text = _LOGIN.sub(lambda found: self._login(found[1]) + self._token(found[2]), text)
        text = _DOTTED_NAME.sub(lambda found: self._dotted_name(found[0]), text)
        text = _MAC.sub(lambda found: self._placeholder("mac", found[0]), text)
        for pattern in (_IPV4, _IPV6):
            text = pattern.sub(lambda found: self._address(found[0]), text)
        text = _URL_HOST.sub(lambda found: self._host(found[0], found[0] not in _EVERYONES_ADDRESSES), text)
        text = self._names.sub(
            lambda found: found[1] or self._placeholder(self._kinds.get(found[0].lower(), "name"), found[0]),
            text,
        )
        return _SUBJECT.sub(lambda found: found[1] + self._placeholder("name", found[2]), text)

    def _login(self, login: str) -> str:
        # Tenantry's own users are called the same on every site.
        is_ours = re.fullmatch(r"tenantry[-a-z0-9]*(@|%40)\w+", login)
        return login if is_ours else self._placeholder("user", login.replace("%40", "@"))

    def _token(self, name: str | None) -> str:
        if name is None:
            return ""
        is_ours = re.fullmatch(r"provisioner|preview|g\d+", name)
        return f"!{name if is_ours else self._placeholder('token', name)}"

    def _dotted_name(self, name: str) -> str:
        # In a field's full path, the site's name is replaced later, as it is anywhere.
        under_site = re.fullmatch(r"sites\.([^.]+)\.(.+)", name)
        field = under_site[2] if under_site and under_site[1] in self._kinds else name
        return self._host(name, _is_domain(name) and not is_field(field))

    def _host(self, name: str, is_host: bool) -> str:
        kind = self._kinds.get(name.lower(), "host" if is_host and not _is_public(name) else None)
        return self._placeholder(kind, name) if kind else name

    def _address(self, text: str) -> str:
        with suppress(ValueError):
            if (address := str(ip_address(text))) not in _EVERYONES_ADDRESSES:
                return self._placeholder("address", address)
        return text

    def _placeholder(self, kind: str, value: str) -> str:
        numbers = self._numbers[kind]
        return f"[{kind}-{numbers.setdefault(value.lower(), len(numbers) + 1)}]"


def _any_of(names: list[str]) -> re.Pattern[str]:
    """Matches any of the names as a whole word, and prefers the longest."""
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    return re.compile(f"{_START}(?:{choices}){_END}", re.IGNORECASE)


def _is_public(name: str) -> bool:
    name = name.lower()
    return name in _DEFAULT_HOSTS or any(f".{name}".endswith(f".{domain}") for domain in _PUBLIC_DOMAINS)


def _is_domain(name: str) -> bool:
    """Tells a host's name from a file's, and from one in mixed case such as the privilege VM.Allocate."""
    stem, _, last_label = name.rpartition(".")
    suffix = last_label.partition("-")[0]
    if suffix in _FILE_SUFFIXES or (suffix in _SHORT_FILE_SUFFIXES and "." not in stem):
        return False
    is_country = len(suffix) == 2
    return suffix.islower() or name.isupper() or is_country or suffix.lower() in _COMMON_DOMAINS
