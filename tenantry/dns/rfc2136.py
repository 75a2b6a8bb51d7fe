"""A zone on a name server that takes dynamic updates (RFC 2136), signed with a TSIG key.

A record has no room for a mark. So a TXT record of the same name holds it, with the address that it is for.
"""

import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.query
import dns.rcode
import dns.rdatatype
import dns.rrset
import dns.tsig
import dns.update

from tenantry.dns.zone import ADDRESS_TYPES, DnsError, Entry, NameTakenError, Zone

_TIMEOUT = 15
_FOR_ADDRESS = " address="


@dataclass(frozen=True)
class TsigKey:
    name: str
    algorithm: str
    # In base64.
    secret: str = field(repr=False)


class Rfc2136Zone(Zone):
    def __init__(self, domain: str, server: str, port: int, key: TsigKey) -> None:
        self._domain, self._server, self._port = domain, server, port
        try:
            self._key = dns.tsig.Key(key.name, key.secret.strip(), key.algorithm)
        except ValueError:
            raise DnsError(
                f"The TSIG secret of {domain} is not base64. Give only the key's secret."
            ) from None

    def entries(self, name: str) -> list[Entry]:
        texts = (b"".join(each.strings).decode(errors="replace") for each in self._own(name, "TXT") or ())
        marks = {
            address: owner
            for owner, _, address in (each.rpartition(_FOR_ADDRESS) for each in texts)
            if owner.startswith("tenantry/")
        }
        found = []
        for kind in ADDRESS_TYPES:
            if records := self._own(name, kind):
                values = (each.to_text() for each in records)
                found += [Entry(kind, each, records.ttl, marks.pop(each, ""), each) for each in values]
        return [*found, *(Entry("TXT", "", 0, owner, address) for address, owner in marks.items())]

    def replace(self, name: str, old: Sequence[Entry], new: Entry | None) -> None:
        update, owner = self._update(), dns.name.from_text(name)
        for each in old:
            update.delete(owner, "A", each.id)
            update.delete(owner, "TXT", _mark(each.owner, each.id))
        if new:
            self._refuse_delegated(name)
            # The server checks these as it writes, so a stranger who came in between is safe too.
            for kind in ADDRESS_TYPES:
                if values := [each.value for each in old if each.type == kind]:
                    update.present(owner, kind, *values)
                else:
                    update.absent(owner, kind)
            update.add(owner, new.ttl, "A", new.value)
            # A name's texts share one TTL, so another would be given to a stranger's too.
            texts = self._own(name, "TXT")
            update.add(owner, texts.ttl if texts else new.ttl, "TXT", _mark(new.owner, new.value))
        if self._send(update, dns.rcode.YXRRSET, dns.rcode.NXRRSET).rcode() != dns.rcode.NOERROR:
            raise NameTakenError(f"{name} has just been given another record, so it was left as it is.")

    def _refuse_delegated(self, name: str) -> None:
        """The server would take a record below a delegation, but never serve it."""
        if not self._query(name, "A").flags & dns.flags.AA:
            raise NameTakenError(
                f"{name} is delegated to another name server, so it was given no record. "
                "Delete the NS records above it, or leave this tenant out of the zone's `tenants`."
            )

    def _own(self, name: str, kind: str) -> dns.rrset.RRset | None:
        """Returns the name's records of one type. An update's prerequisite tells them from a wildcard's."""
        probe, owner = self._update(), dns.name.from_text(name)
        probe.present(owner, kind)
        if self._send(probe, dns.rcode.NXRRSET).rcode() == dns.rcode.NXRRSET:
            return None
        answer, wanted = self._query(name, kind).answer, dns.rdatatype.from_text(kind)
        return next((each for each in answer if (each.name, each.rdtype) == (owner, wanted)), None)

    @cached_property
    def _origin(self) -> dns.name.Name:
        """The zone that holds the domain, which may be a part of it."""
        reply, domain = self._query(self._domain, "SOA"), dns.name.from_text(self._domain)
        for each in (*reply.answer, *reply.authority):
            if each.rdtype == dns.rdatatype.SOA and domain.is_subdomain(each.name):
                return each.name
        raise DnsError(f"{self._server} has no zone that holds {self._domain}. Name its primary as `server`.")

    def _update(self) -> dns.update.UpdateMessage:
        return dns.update.UpdateMessage(self._origin)

    def _query(self, name: str, kind: str) -> dns.message.Message:
        return self._send(dns.message.make_query(name, kind, flags=0), dns.rcode.NXDOMAIN)

    def _send(self, message: dns.message.Message, *expected: dns.rcode.Rcode) -> dns.message.Message:
        """Returns the reply if it reports success, or has another code that is expected."""
        message.use_tsig(self._key)
        where = f"{self._server}:{self._port}"
        remedy = f"Check `keyName`, `algorithm` and `secret`, and that the key may update {self._domain}."
        try:
            with socket.create_connection((self._server, self._port), _TIMEOUT) as connection:
                connection.setblocking(False)
                reply = dns.query.tcp(message, self._server, _TIMEOUT, sock=connection)
        except dns.tsig.PeerBadTime:
            raise DnsError(
                f"{where} refused the key, since its clock and this one differ. Set both."
            ) from None
        except (dns.tsig.PeerError, dns.tsig.BadSignature):
            raise DnsError(f"{where} refused the key. {remedy}") from None
        except (OSError, EOFError, dns.exception.DNSException) as error:
            raise DnsError(f"Zone {self._domain}: {where} does not answer over TCP ({error}).") from None
        if reply.rcode() not in (dns.rcode.NOERROR, *expected):
            raise DnsError(f"{where} answered {dns.rcode.to_text(reply.rcode())}. {remedy}")
        # dnspython checks a signature only if there is one. RFC 8945 has a client refuse a reply without.
        if not reply.had_tsig:
            raise DnsError(f"{where} did not sign its reply, so the reply was not used. {remedy}")
        return reply


def _mark(owner: str, address: str) -> str:
    return f'"{owner}{_FOR_ADDRESS}{address}"'
