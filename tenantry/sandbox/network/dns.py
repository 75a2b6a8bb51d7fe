"""The cluster's DNS as real containers get it: A records of Services, and nothing from outside."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.network import name_lookup
from tenantry.sandbox.network.services import DOMAIN, Services

_TTL_SECONDS = 5


def resolver_config(pod: Json) -> str:
    servers, own = name_lookup.nameservers(pod["spec"]), pod["spec"].get("dnsConfig", {})
    is_first = servers[0] == name_lookup.CLUSTER_DNS
    cluster = [f"{pod['metadata']['namespace']}.svc.{DOMAIN}", f"svc.{DOMAIN}", DOMAIN] if is_first else []
    options = {"ndots": "5"} if is_first else {}
    options |= {each["name"]: each.get("value", "") for each in own.get("options", ())}
    lines = [
        *(f"nameserver {each}" for each in servers),
        " ".join(["search", *cluster, *own.get("searches", ())]),
        " ".join(["options", *(f"{name}:{value}".rstrip(":") for name, value in options.items())]),
    ]
    return "".join(f"{line}\n" for line in lines)


async def serve(listener: socket.socket, services: Services, is_allowed: Callable[[], bool]) -> NoReturn:
    """Answers on a pod's own UDP socket, whenever the pod's NetworkPolicies would let a query out."""
    # Only a sandbox with real containers pays for this import.
    from dns import exception, flags, message, rcode, rdatatype, rrset

    loop = asyncio.get_running_loop()
    listener.setblocking(False)
    listener.bind((name_lookup.CLUSTER_DNS, 53))
    while True:
        wire, client = await loop.sock_recvfrom(listener, 4096)
        with suppress(exception.DNSException, IndexError, OSError):
            reply = message.make_response(message.from_wire(wire), recursion_available=True)
            question = reply.question[0]
            reply.flags |= flags.AA
            if not (found := services.resolve(question.name.to_text(omit_final_dot=True).lower())):
                reply.set_rcode(rcode.NXDOMAIN)
            elif question.rdtype == rdatatype.A:
                reply.answer.append(rrset.from_text(question.name, _TTL_SECONDS, "IN", "A", *found))
            if is_allowed():
                listener.sendto(reply.to_wire(), client)
