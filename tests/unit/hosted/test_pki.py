"""The keys and certificates of a hosted control plane."""

import json
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
import yaml
from cryptography import x509

from tenantry.clients.talos import hosted_pki, pki
from tenantry.clients.talos.config import new_secrets
from tenantry.fleet.plan.cluster import TALOS_CONTRACT
from tenantry.fleet.plan.hosted import values
from tests.support import fleets
from tests.support.hosted_charts import ADDRESS, NAMESPACE, cluster_secrets, files_of, plan_of

pytestmark = pytest.mark.usefixtures("programs")

EXPIRES = datetime.now(UTC).replace(microsecond=0) + timedelta(days=30)


def issued(secrets):
    return hosted_pki.issue(secrets, [ADDRESS], NAMESPACE, EXPIRES)


def certificate(text):
    return x509.load_pem_x509_certificate(text.encode())


@pytest.mark.parametrize(
    ("name", "authority", "uses"),
    [
        ("api-server", "ca", [pki.SERVER]),
        ("kubelet-client", "ca", [pki.CLIENT]),
        ("konnectivity", "ca", [pki.SERVER]),
        ("front-proxy-client", "aggregator-ca", [pki.CLIENT]),
        ("tunnel", "aggregator-ca", [pki.SERVER]),
        ("tunnel-client", "aggregator-ca", [pki.CLIENT]),
        ("etcd", "etcd-ca", [pki.SERVER, pki.CLIENT]),
        ("etcd-client", "etcd-ca", [pki.CLIENT]),
        ("signer", "talos-ca", [pki.SERVER]),
    ],
)
def test_each_certificate_has_its_own_ca_and_use(name, authority, uses):
    files = issued(cluster_secrets())

    made = certificate(files[f"{name}.crt"])

    made.verify_directly_issued_by(certificate(files[f"{authority}.crt"]))
    assert list(made.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value) == uses
    assert made.not_valid_after_utc == EXPIRES


@pytest.mark.parametrize("name", ["api-server", "konnectivity", "signer"])
def test_a_server_covers_the_endpoints_address_and_names(tmp_path, name):
    files = files_of(plan_of(fleets.hosted_tenant(tmp_path, endpointNames=["api.example.com"])))

    covered = certificate(files[f"{name}.crt"]).extensions.get_extension_for_class(
        x509.SubjectAlternativeName
    )

    assert {ip_address(ADDRESS), "api.example.com"} <= {each.value for each in covered.value}


def test_pods_dial_the_first_address_of_the_service_range(tmp_path):
    plan = plan_of(fleets.hosted_tenant(tmp_path, serviceSubnet="10.112.0.0/16"))
    assert values.certificate_names(plan) == [ADDRESS, "10.112.0.1"]


@pytest.mark.parametrize("authority", [pki.ETCD, pki.AGGREGATOR])
def test_the_key_of_a_ca_with_which_no_pod_signs_stays_out(authority):
    secrets = cluster_secrets()
    assert secrets.authority_pem(authority).key not in issued(secrets).values()


def test_secrets_are_encrypted_under_the_names_that_talos_gives_its_keys():
    bundle = yaml.safe_load(cluster_secrets().text)
    bundle["secrets"] |= {"secretboxencryptionsecret": "new", "aescbcencryptionsecret": "old"}

    (resource,) = json.loads(issued(pki.ClusterSecrets(json.dumps(bundle)))["encryption.yaml"])["resources"]

    assert resource["providers"] == [
        {"secretbox": {"keys": [{"name": "key2", "secret": "new"}]}},
        {"aescbc": {"keys": [{"name": "key1", "secret": "old"}]}},
        {"identity": {}},
    ]


def test_a_former_ca_is_trusted_but_signs_nothing():
    old, new = cluster_secrets(), new_secrets(TALOS_CONTRACT)

    files = issued(old.replaced_by(new))

    assert files["ca.crt"] == new.trusted_pem(pki.KUBERNETES) + old.trusted_pem(pki.KUBERNETES)
    assert files["signing-ca.crt"] == new.trusted_pem(pki.KUBERNETES)
    assert files["etcd-ca.crt"] == old.trusted_pem(pki.ETCD)
