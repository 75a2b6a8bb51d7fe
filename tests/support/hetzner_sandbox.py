"""A running sandbox whose site is Hetzner Cloud, and what its customers can see and do there."""

import requests
import yaml

from tenantry.sandbox.sites.hetzner import fleet
from tests.support import hcloud_schema
from tests.support.site import Site, eventually

RESOURCES = ("servers", "primary_ips", "load_balancers", "networks", "firewalls", "placement_groups")


class HetznerSandbox(Site):
    kind = "hetzner"

    def token(self, tenant, *, read_only=False):
        """`tenant` is an id, or the name of a tenant that has a file."""
        if isinstance(tenant, str):
            tenant = yaml.safe_load((self.fleet / "tenants" / f"{tenant}.yaml").read_text())["id"]
        return fleet.token_file(self.sandbox.folder, tenant, read_only=read_only).read_text()

    def api(self, tenant, method, path, /, **parameters):
        """Calls the API in a tenant's project, and waits for the action that the call starts."""
        with requests.Session() as session:
            session.trust_env = False
            reply = session.request(
                method,
                f"{self.sandbox.endpoint}{path}",
                **{"params" if method in ("GET", "DELETE") else "json": parameters or None},
                headers={"Authorization": f"Bearer {self.token(tenant)}"},
                timeout=30,
            )
        assert reply.ok, reply.text
        answer = reply.json() if reply.content else {}
        if method != "GET" and (action := answer.get("action")):
            path = f"/actions/{action['id']}"
            eventually(lambda: self.api(tenant, "GET", path)["action"]["status"] != "running")
        return answer

    def listed(self, tenant, kind):
        """Returns the project's `servers`, `volumes` and so on, by name."""
        answer = self.api(tenant, "GET", f"/{kind}", per_page=50)
        assert answer["meta"]["pagination"]["next_page"] is None
        return {each["name"]: each for each in answer[kind]}

    def servers(self, tenant):
        return self.listed(tenant, "servers")

    def public_address(self, tenant, node):
        return self.servers(tenant)[node]["public_net"]["ipv4"]["ip"]

    def power_off(self, tenant, node):
        self.api(tenant, "POST", f"/servers/{self.servers(tenant)[node]['id']}/actions/poweroff")

    def delete_server(self, tenant, node):
        self.api(tenant, "DELETE", f"/servers/{self.servers(tenant)[node]['id']}")

    def leftovers(self, tenant):
        """Returns the names of all that the project has, apart from volumes and snapshots."""
        return {kind: list(found) for kind in RESOURCES if (found := self.listed(tenant, kind))}

    def is_a_write(self, request):
        """Preflight tells a read-only token by trying to change a placement group that cannot exist."""
        return request["method"] != "GET" and request["path"] != f"/placement_groups/{2**53 - 1}"

    def requests_that_misfit(self):
        return hcloud_schema.misfits_in(self.requests())
