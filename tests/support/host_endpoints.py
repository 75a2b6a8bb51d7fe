"""Serves each host of a contract test's Proxmox site at an endpoint of its own."""

import socket
from contextlib import AsyncExitStack

from aiohttp import web

from tenantry.sandbox.certificates import server_context
from tenantry.sandbox.record import PROXMOX_PORT, host_address
from tenantry.sandbox.sites.proxmox.server import Server


class HostEndpoints:
    def __init__(self, thread, site):
        self._thread, self._site, self._services = thread, site, {}
        self.urls = [
            self.serve(host, index, site.datacenter) for index, host in enumerate(site.datacenter.hosts)
        ]

    def url(self, index):
        """Returns an endpoint in the test's own subnet. Unless it is served, it refuses connections."""
        return f"https://{host_address(self._thread.subnet, index)}:{PROXMOX_PORT}"

    def serve(self, host, index, datacenter):
        address = str(host_address(self._thread.subnet, index))
        tls = server_context(self._thread.authority.issue(host, hosts=[address, host]))
        server = Server(datacenter, self._site.root / "requests.jsonl", refused_login_seconds=0)
        services = self._services[index] = AsyncExitStack()

        async def start():
            runner = web.AppRunner(server.application_of(host), access_log=None, shutdown_timeout=0.01)
            await runner.setup()
            services.push_async_callback(runner.cleanup)
            await web.SockSite(runner, socket.create_server((address, PROXMOX_PORT)), ssl_context=tls).start()

        self._thread.run(start())
        return self.url(index)

    def stop(self, index):
        self._thread.run(self._services.pop(index).aclose())

    def close(self):
        for index in list(self._services):
            self.stop(index)
