"""The command lines of the real Kubernetes servers, from a machine config."""

import json
import shutil
from collections.abc import Mapping

from yarl import URL

from tenantry.sandbox.kubernetes.client import Login
from tenantry.sandbox.talos import server_flags
from tenantry.sandbox.talos.machine import Machine
from tenantry.sandbox.talos.server_programs import program_for
from tenantry.sandbox.talos.trust import accepted

API_PORT = 6443


def admin_login(machine: Machine, server: str | None = None) -> Login:
    authority = machine.config.pair("cluster.ca")
    pair = authority.issue("admin", ["system:masters"])
    return Login(server or f"https://{machine.address}:{API_PORT}", authority.certificate, pair)


def api_server(machine: Machine) -> list[str]:
    config, folder = machine.config, machine.ephemeral / "pki"
    names = [
        # The sandbox's own clients dial it here, even behind NAT, where nobody else knows the address.
        machine.address,
        *machine.addresses,
        machine.hostname,
        str(URL(config.endpoint).host),
        *config.at("cluster.apiServer.certSANs", ()),
    ]
    serving = (
        config.pair("cluster.ca")
        .issue("kube-apiserver", hosts=list(dict.fromkeys(names)))
        .write(folder, "apiserver")
    )
    etcd = config.pair("cluster.etcd.ca").issue("kube-apiserver").write(folder, "apiserver-etcd")
    admission = {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": config.at("cluster.apiServer.admissionControl", []),
    }
    accounts = _file(machine, "service-account.key", config.pem("cluster.serviceAccount.key"))
    flags = {
        "bind-address": machine.address,
        "advertise-address": machine.address,
        "secure-port": API_PORT,
        # Kubernetes refuses a loopback address as an endpoint.
        "endpoint-reconciler-type": "none",
        "tls-cert-file": serving[0],
        "tls-private-key-file": serving[1],
        "client-ca-file": _file(machine, "ca.crt", accepted(config, "cluster")),
        "requestheader-client-ca-file": config.pair("cluster.aggregatorCA").write(folder, "aggregator")[0],
        "etcd-servers": f"https://{machine.address}:2379",
        "etcd-cafile": config.pair("cluster.etcd.ca").write(folder, "apiserver-etcd-ca")[0],
        "etcd-certfile": etcd[0],
        "etcd-keyfile": etcd[1],
        "encryption-provider-config": _file(machine, "encryption.json", json.dumps(_encryption(machine))),
        "anonymous-auth": "false",
        "authorization-mode": "Node,RBAC",
        "enable-bootstrap-token-auth": "true",
        "enable-admission-plugins": "NodeRestriction",
        "admission-control-config-file": _file(machine, "admission.json", json.dumps(admission)),
        "allow-privileged": "true",
        "service-account-issuer": config.endpoint,
        "service-account-key-file": accounts,
        "service-account-signing-key-file": accounts,
        "service-cluster-ip-range": ",".join(config.at("cluster.network.serviceSubnets")),
        # A tenant's webhooks and aggregated APIs must not make a real server dial out of loopback.
        "egress-selector-config-file": _file(machine, "egress.json", json.dumps(_egress(machine))),
        "kubelet-preferred-address-types": "InternalIP,ExternalIP",
    }
    return _command(machine, "kube-apiserver", "apiServer", flags)


def controller_manager(machine: Machine) -> list[str]:
    config = machine.config
    authority, key = config.pair("cluster.ca").write(machine.ephemeral / "pki", "signer")
    flags = {
        **_leader_flags(machine),
        "root-ca-file": authority,
        "cluster-signing-cert-file": authority,
        "cluster-signing-key-file": key,
        "service-account-private-key-file": _file(
            machine, "tokens.key", config.pem("cluster.serviceAccount.key")
        ),
        "allocate-node-cidrs": "true",
        "controllers": "*,tokencleaner",
        "cluster-cidr": ",".join(config.at("cluster.network.podSubnets")),
        # A quota that was made before it had discovered a new CRD would stay uncounted for five minutes.
        "resource-quota-sync-period": "5s",
        "flex-volume-plugin-dir": machine.ephemeral / "flex",
    }
    return _command(machine, "kube-controller-manager", "controllerManager", flags)


def scheduler(machine: Machine) -> list[str]:
    return _command(machine, "kube-scheduler", "scheduler", _leader_flags(machine))


def _encryption(machine: Machine) -> dict[str, object]:
    """Each stored Secret names its key, so only Talos's own names make a snapshot readable elsewhere."""
    providers = [
        {cipher: {"keys": [{"name": name, "secret": secret}]}}
        for cipher, name in (("secretbox", "key2"), ("aescbc", "key1"))
        if (secret := machine.config.at(f"cluster.{cipher}EncryptionSecret"))
    ]
    return {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": [*providers, {"identity": {}}]}],
    }


def _egress(machine: Machine) -> dict[str, object]:
    proxy = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": f"@{machine.network.proxy}"}}}
    return {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": name, "connection": proxy} for name in ("cluster", "controlplane")],
    }


def _leader_flags(machine: Machine) -> dict[str, object]:
    """Returns the flags of the controller manager and the scheduler, which only one node runs at a time.

    That saves memory, and makes their own leader election needless.
    """
    kubeconfig = _file(machine, "kubeconfig", admin_login(machine).as_kubeconfig("local"))
    return {"kubeconfig": kubeconfig, "leader-elect": "false", "secure-port": 0, "kube-api-qps": 200}


def _file(machine: Machine, name: str, content: str) -> str:
    path = machine.ephemeral / "pki" / name
    path.write_text(content)
    return str(path)


def _command(machine: Machine, server: str, part: str, own: Mapping[str, object]) -> list[str]:
    config, root = machine.config, machine.ephemeral / server
    shutil.rmtree(root, ignore_errors=True)
    for path, content in server_flags.mounted_files(config, part, root).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    flags = server_flags.merged(own, config, part, root)
    program = program_for(server, config.at(f"cluster.{part}.image"))
    return [str(program), *(f"--{name}={value}" for name, value in flags.items())]
