"""The library's example, and resources of a user's own in a tenant's stack, under the real engine."""

import json
import shutil

import pytest

from tests.support.site import REPOSITORY, TENANTRY, Cluster, run

OWN_RESOURCE = """
import pulumi_kubernetes as kubernetes

kubernetes.core.v1.ConfigMap(
    "mine", metadata={"name": "mine"}, opts=pulumi.ResourceOptions(provider=cluster.provider)
)
"""


def shell_in(project, site, tenantry, env_arguments):
    env = {name: value for name, value in site.env.items() if name != "PULUMI_PYTHON_CMD"}
    env["TMPDIR"] = str(project.parent)

    def shell(script, **options):
        prologue = f'set -e; eval "$({tenantry} env {env_arguments})"'
        return run("sh", "-c", f"{prologue}; {script}", env=env, cwd=project, **options).stdout

    return shell


@pytest.mark.long
@pytest.mark.install
@pytest.mark.minutes(2)
def test_the_example_brings_two_clusters_up_from_a_wheel_and_deploys_into_each(
    site, tmp_path, installed_wheel
):
    project = shutil.copytree(REPOSITORY / "examples/library", tmp_path / "shop")
    shell = shell_in(project, site, installed_wheel / "tenantry", "--site dc1")
    with site.no_writes():
        shell("pulumi stack init dev; pulumi preview")
    outputs = json.loads(
        shell("pulumi up --yes --skip-preview >&2; pulumi stack output --json --show-secrets")
    )
    for name, number in (("staging", 11), ("production", 12)):
        assert outputs[f"{name}Endpoint"] == f"https://{site.address(number, 2)}:6443"
        (kubeconfig := tmp_path / name).write_text(outputs[f"{name}Kubeconfig"])
        greeter = Cluster(site, kubeconfig).get("deployment", "greeter")
        assert greeter["status"]["availableReplicas"] == 1
        assert greeter["spec"]["template"]["spec"]["containers"][0]["args"] == [f"-text=Hello from {name}"]
    assert json.loads(shell("pulumi stack output --json"))["stagingKubeconfig"] == "[secret]"
    shell("pulumi preview --refresh --expect-no-changes")
    shell("pulumi destroy --yes --skip-preview")
    assert site.admin("GET", "/pools") == [{"poolid": "tenantry"}]


def test_the_runner_stops_at_a_resource_that_a_user_added_and_deletes_nothing(site, tmp_path):
    site.write_tenant("acme", id=1, ccm=False)
    site.tenantry("init", project := tmp_path / "repository")
    program = (project / "__main__.py").read_text()
    extended = program.replace("program.declare", "cluster = program.declare")
    (project / "__main__.py").write_text(f"import pulumi\n{extended}{OWN_RESOURCE}")
    shell = shell_in(project, site, TENANTRY, "acme")
    output = shell("pulumi stack init acme; pulumi config set workers 3; pulumi up --yes --skip-preview 2>&1")
    assert "Tenantry reads no stack configuration, so it ignores tenantry:workers." in output
    assert not (project / ".tenantry").exists(), "without a chart of Tenantry's, nothing needs the link"

    with site.no_writes():
        for command in (["preview"], ["up", "--force"], ["destroy", "--yes"]):
            refusal = site.tenantry(*command, "acme", expect=1).stderr
            assert "- kubernetes:core/v1:ConfigMap mine" in refusal
            assert "plain `pulumi up`" in refusal
    assert site.cluster("acme").get("configmap", "mine")

    (project / "__main__.py").write_text(program)
    shell("pulumi up --yes --skip-preview")
    assert site.changes("up", "acme") == []
