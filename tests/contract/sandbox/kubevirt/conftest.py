import pytest

from tests.support.kubevirt_namespace import VmNamespace


@pytest.fixture
def vms(kubevirt_cluster):
    return VmNamespace(kubevirt_cluster)
