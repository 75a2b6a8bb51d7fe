import logging
import socket
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from tenantry.automation.controller.autoscaler.server import serving
from tenantry.automation.controller.logs import EventLog
from tenantry.sandbox.workloads.autoscaler.provider import Provider
from tests.support.autoscaled_fleet import Fleet


@pytest.fixture
def fleet():
    return Fleet()


@pytest.fixture
def dial(fleet):
    listener = socket.create_server(("127.0.0.1", 0))
    port, clock = listener.getsockname()[1], SimpleNamespace(monotonic=lambda: fleet.now)

    def dial(tenant="acme", own=None):
        files = fleet.secrets.get(tenant) or own
        own, name = own or files, f"controller.tenantry-{tenant}.svc"
        login = {"cacert": files["server.crt"], "cert": own["client.crt"], "key": own["client.key"]}
        return stack.enter_context(closing(Provider("127.0.0.1", port, name, **login)))

    with serving(listener, fleet, clock, EventLog(logging.getLogger(__name__))), ExitStack() as stack:
        yield dial
