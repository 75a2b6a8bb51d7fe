"""Stands in for CoreDNS: it knows the names of a cluster's Services, and no others."""

import threading
from collections import defaultdict
from contextlib import contextmanager
from socketserver import BaseRequestHandler, UDPServer

from dns import message, rcode, rdatatype, rrset

DOMAIN = "cluster.local"


def records(services, endpoint_slices):
    """Returns the addresses of each name. A headless Service has those of its ready pods."""
    found = defaultdict(list)
    for service in services:
        namespace, own = service["metadata"]["namespace"], service["metadata"]["name"]
        name = f"{own}.{namespace}.svc.{DOMAIN}."
        if service["spec"]["clusterIP"] != "None":
            found[name].append(service["spec"]["clusterIP"])
            continue
        for each in endpoint_slices:
            owner = each["metadata"]["namespace"], each["metadata"]["labels"]["kubernetes.io/service-name"]
            for pod in each["endpoints"] or ():
                if owner == (namespace, own) and pod["conditions"]["ready"]:
                    found[name] += pod["addresses"]
                    found[f"{pod['hostname']}.{name}"] += pod["addresses"]
    return dict(found)


@contextmanager
def serving(address, current_records):
    class Handler(BaseRequestHandler):
        def handle(self):
            data, connection = self.request
            query = message.from_wire(data)
            (question,), reply = query.question, message.make_response(query, recursion_available=True)
            addresses = current_records().get(str(question.name))
            if not addresses:
                reply.set_rcode(rcode.NXDOMAIN)
            elif question.rdtype == rdatatype.A:
                reply.answer.append(rrset.from_text_list(question.name, 5, "IN", "A", addresses))
            connection.sendto(reply.to_wire(), self.client_address)

    with UDPServer((address, 53), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
