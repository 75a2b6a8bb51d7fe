"""Issues the keys, certificates and kubeconfigs of a hosted control plane, from the cluster's secrets.

The keys of etcd's CA and of the aggregator's are not among them: no pod signs with those.
"""

import json
from collections.abc import Sequence
from datetime import datetime
from functools import partial

from tenantry.clients.talos.pki import (
    AGGREGATOR,
    CLIENT,
    ETCD,
    KUBERNETES,
    SERVER,
    TALOS,
    ClusterSecrets,
    KeyPair,
    decoded,
)
from tenantry.fleet.plan.cluster import API_PORT
from tenantry.fleet.plan.hosted.names import KONNECTIVITY_SERVER, SERVICE

_LOOPBACK = ("localhost", "127.0.0.1")
_IN_THE_TENANT = (
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
)
_ETCD_MEMBERS = 3


def issue(secrets: ClusterSecrets, names: Sequence[str], namespace: str, expires: datetime) -> dict[str, str]:
    """Returns the chart's value `files`, with new keys. `names` are those that the tenant's nodes dial."""
    pairs = _certificates(secrets, names, namespace, expires)
    pairs |= {"signing-ca": secrets.authority_pem(KUBERNETES), "talos-ca": secrets.authority_pem(TALOS)}

    def kubeconfig(user: str) -> str:
        return secrets.kubeconfig(
            "hosted", f"https://{SERVICE}.{namespace}.svc:{API_PORT}", user, [], expires
        )

    return {
        **{f"{name}.{part}": text for name, pair in pairs.items() for part, text in pair._asdict().items()},
        "ca.crt": secrets.trusted_pem(KUBERNETES),
        "etcd-ca.crt": secrets.trusted_pem(ETCD),
        "aggregator-ca.crt": secrets.trusted_pem(AGGREGATOR),
        "talos-accepted-cas.crt": secrets.trusted_pem(TALOS),
        "talos-token": secrets.part("trustdinfo", "token"),
        "service-account.key": decoded(secrets.part("certs", "k8sserviceaccount", "key")),
        "encryption.yaml": _encryption(secrets),
        "controller-manager.kubeconfig": kubeconfig("system:kube-controller-manager"),
        "scheduler.kubeconfig": kubeconfig("system:kube-scheduler"),
        "konnectivity.kubeconfig": kubeconfig(KONNECTIVITY_SERVER),
    }


def _certificates(
    secrets: ClusterSecrets, names: Sequence[str], namespace: str, expires: datetime
) -> dict[str, KeyPair]:
    def services(*hosts: str) -> list[str]:
        return [f"{host}.{namespace}.svc" for host in hosts]

    client = partial(secrets.sign, groups=[], expires=expires)
    server = partial(client, uses=[SERVER])
    # The wildcard is for the Service that each minor version has.
    api = [*names, *_IN_THE_TENANT, *services(SERVICE, "*"), *_LOOPBACK]
    # A peer's certificate is checked against its address, by looking up each name that has no wildcard.
    members = [f"etcd-{number}.etcd" for number in range(_ETCD_MEMBERS)]
    etcd = [*services(*members, "*.etcd", "etcd", "etcd-client"), *_LOOPBACK]
    return {
        "api-server": server(KUBERNETES, "kube-apiserver", names=api),
        "kubelet-client": client(KUBERNETES, "apiserver-kubelet-client", groups=["system:masters"]),
        "front-proxy-client": client(AGGREGATOR, "front-proxy-client"),
        "etcd": server(ETCD, "etcd", names=etcd, uses=[SERVER, CLIENT]),
        "etcd-client": client(ETCD, "kube-apiserver"),
        "konnectivity": server(KUBERNETES, "konnectivity", names=names),
        # A tenant can have the Kubernetes CA sign for it, but not this one.
        "tunnel": server(AGGREGATOR, "konnectivity", names=services("konnectivity")),
        "tunnel-client": client(AGGREGATOR, "tunnel-client"),
        "signer": server(TALOS, "trustd", names=names),
    }


def _encryption(secrets: ClusterSecrets) -> str:
    """The keys have Talos's names, which are stored with each Secret. So its snapshots can be read here."""
    keys = (("secretbox", "key2"), ("aescbc", "key1"))
    providers: list[object] = [
        {cipher: {"keys": [{"name": name, "secret": secret}]}}
        for cipher, name in keys
        if (secret := secrets.part("secrets", f"{cipher}encryptionsecret"))
    ]
    resource = {"resources": ["secrets"], "providers": [*providers, {"identity": {}}]}
    header = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration"}
    return json.dumps({**header, "resources": [resource]})
