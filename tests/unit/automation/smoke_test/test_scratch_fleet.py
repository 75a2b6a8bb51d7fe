import pytest

from tenantry.automation.engine.state.backend import backend_of
from tenantry.automation.reconcile.record_store import record_store_of
from tenantry.automation.smoke_test.scratch_fleet import ScratchFleet
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.loading.fleet import load_fleet

FLEET = """
apiVersion: tenantry/v1
state: {backend: "file://./state", passphrase: {env: PASSPHRASE}}
backups: {bucket: "s3://backups", every: 1h}
management: {kubeconfig: {file: ../hub.kubeconfig}}
runner: {namespace: tenantry, forge: {kind: github, repository: a/b, token: {env: FORGE_TOKEN}}}
sites:
  dc1: &site
    kind: proxmox
    endpoint: https://127.0.0.1:1
    token: {file: token}
    caFile: ca.pem
    network: {cidr: 127.64.0.0/16, vlanBase: 1000}
    controllers: {nodeSelector: {a: 1.30, b: off, c: "0o17", d: "true"}}
  dc2: {<<: *site, network: {cidr: 127.65.0.0/16}}
defaults:
  cni: CNI
  patches: [{machine: {files: [{permissions: 0o644, path: /var/é, op: create, content: "a\\nb"}]}}]
  addOns:
    network: {manifests: [{apiVersion: v1, kind: Namespace, metadata: {name: a}}]}
    dns: {manifests: [{apiVersion: v1, kind: Namespace, metadata: {name: b}}]}
"""


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "my data"))
    return ScratchFleet.of(tmp_path / "stacks", "smoke-test")


def copied(tmp_path, scratch, cni="flannel"):
    (tmp_path / "stacks").mkdir()
    (tmp_path / "stacks/fleet.yaml").write_text(FLEET.replace("CNI", cni))
    real = load_fleet(tmp_path / "stacks")
    scratch.create(real, "{id: 1, site: dc1, csi: false}")
    return real, scratch.load()


def test_it_has_the_real_fleets_sites_secrets_and_defaults(tmp_path, scratch):
    real, copy = copied(tmp_path, scratch)
    assert copy.sites == real.sites
    assert (copy.file.management, copy.file.runner.forge) == (real.file.management, real.file.runner.forge)
    assert copy.file.defaults.patches == real.file.defaults.patches
    assert copy.tenant("smoke-test").spec.id == 1


def test_its_state_backups_and_records_are_its_own_and_private(tmp_path, scratch):
    _, copy = copied(tmp_path, scratch)
    backend = backend_of(copy)
    places = backend.folder, backend.passphrase.file, copy.file.backups.folder
    assert {each.parent for each in places} == {scratch.folder}
    assert record_store_of(copy, backend).folder.is_relative_to(scratch.folder)
    assert scratch.folder.stat().st_mode & 0o077 == 0
    assert [path.name for path in (tmp_path / "stacks").iterdir()] == ["fleet.yaml"]


@pytest.mark.parametrize(("cni", "kept"), [("flannel", []), ("none", ["network"])])
def test_it_has_no_add_on_but_a_network_plugin(tmp_path, scratch, cni, kept):
    assert list(copied(tmp_path, scratch, cni)[1].file.defaults.add_ons) == kept


@pytest.mark.parametrize("has_run", [False, True])
def test_it_stays_only_once_it_has_a_state(tmp_path, scratch, has_run):
    with pytest.raises(KeyboardInterrupt), scratch.held():
        _, copy = copied(tmp_path, scratch)
        if has_run:
            backend_of(copy).prepare()
        raise KeyboardInterrupt
    assert scratch.folder.exists() == scratch.has_state == has_run


def test_a_second_test_is_refused_and_deletes_nothing_of_the_first(tmp_path, scratch):
    with scratch.held():
        copied(tmp_path, scratch)
        with pytest.raises(TenantryError, match="is running"), scratch.held():
            pass
        assert scratch.load().tenants
