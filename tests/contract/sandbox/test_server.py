import ssl
from contextlib import closing
from http.client import HTTPSConnection
from urllib.parse import urlsplit


def test_half_a_request_from_a_killed_client_does_nothing(proxmox, caplog):
    endpoint = urlsplit(proxmox.endpoint)
    trust = ssl.create_default_context(cafile=proxmox.fleet / "pve-root-ca.pem")
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Proxmox's CA has no keyUsage
    login = {"Authorization": f"PVEAPIToken={proxmox.env['PROXMOX_VE_API_TOKEN']}"}

    def connected():
        return closing(HTTPSConnection(endpoint.hostname, endpoint.port, context=trust))

    def let_the_server_catch_up():
        with connected() as client:
            client.request("GET", "/api2/json/version", headers=login)
            assert client.getresponse().status == 200

    with proxmox.no_writes():
        with connected() as client:
            form = {"Content-Type": "application/x-www-form-urlencoded", "Content-Length": "100"}
            client.request("POST", "/api2/json/pools", "poolid=tenantry/half", login | form)
            let_the_server_catch_up()
        let_the_server_catch_up()
    assert "tenantry/half" not in {each["poolid"] for each in proxmox.admin("GET", "/pools")}
    assert [record for record in caplog.records if record.exc_info] == []
