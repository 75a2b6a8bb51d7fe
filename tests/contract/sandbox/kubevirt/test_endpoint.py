"""The site's endpoint, the kubeconfigs for it, and what the sandbox's commands refuse."""

import json

import pytest

from tests.support.site import in_process

pytestmark = pytest.mark.engine

NAMESPACE = json.dumps(
    {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": "vms-a", "labels": {"tenantry/tenant": "a"}},
    }
)


def test_each_kubeconfig_has_only_its_rights_and_faults_strike_its_requests(kubevirt_cluster):
    site = kubevirt_cluster

    def create(cluster, expect):
        return cluster.kubectl("create", "--filename=-", given=NAMESPACE, expect=expect).stderr

    def exists():
        return bool(site.management.kubectl("get", "namespace/vms-a", "--ignore-not-found").stdout)

    assert "forbidden" in site.provisioner.kubectl("get", "secrets", "--all-namespaces", expect=1).stderr
    assert "forbidden" in create(site.previewer, 1)
    with site.fault(request="POST /api/v1/namespaces$", status=503, message="come back later"):
        assert "come back later" in create(site.provisioner, 1)
    with site.fault(request="POST /api/v1/namespaces$", effect="ignore"):
        create(site.provisioner, 0)
    assert not exists()
    with site.fault(request="POST /api/v1/namespaces$", effect="lose-reply"):
        create(site.provisioner, 1)
    assert exists()
    assert [each["status"] for each in site.requests() if site.is_a_write(each)] == [403, 503, 201, 504]


def test_what_the_site_does_not_have_is_refused(kubevirt_cluster, tmp_path):
    def refusal(*arguments, root=kubevirt_cluster.root):
        done = in_process("sandbox", *arguments, "--dir", root)
        assert done.exit_code
        return done.stderr

    assert "choose from kv1, kv2, kv3" in refusal("fault", "--host=kv9")
    assert "can only go down" in refusal("fault", "--host=kv1", "--effect=cut-off")
    assert "choose from image, import" in refusal("fault", "--task=qmcreate")
    assert "Use kubectl" in refusal("shell")
    assert "Leave out --no-management" in refusal("up", "--kind=kubevirt", "--no-management", root=tmp_path)
