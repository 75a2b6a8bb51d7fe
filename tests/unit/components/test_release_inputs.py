"""From the text of a tenant's file to what a chart prints, beside the real Helm and kubectl."""

import json
from random import Random
from types import SimpleNamespace

import pytest
import yaml

from tenantry.components.release_inputs import chart_and_values
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.plan.installations import add_on_installations
from tenantry.fleet.secret_references import replaced
from tenantry.toolchain import tools
from tests.support import charts, fleets, helm_plugin
from tests.support.site import run

CHART = "repository: own, chart: outer, version: 1.0.0"
PASSWORD = 'p"ss: {{ w0rd }}'
LOGIN = {"username": "ada", "password": {"$secret": "charts"}}
SECRETS = SimpleNamespace(
    plain=lambda data: replaced(data, lambda _: PASSWORD),
    resolved=lambda _, data, render: render(replaced(data, lambda _: PASSWORD)),
)


@pytest.fixture
def inputs_of(programs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def inputs_of(add_on, url="http://127.0.0.1:1", login=None, secrets=SECRETS):
        fleet = fleets.write(
            tmp_path / "stacks",
            {"acme": f"id: 1\nsite: dc1\naddOns:\n  a: {{{add_on}}}\n".encode()},
            chartRepositories={"own": {"url": url, **(login or {})}},
            secrets={"charts": {"env": "CHARTS_PASSWORD", "tenants": "all"}},
        )
        (wanted,) = add_on_installations(load_fleet(fleet).tenant("acme"))
        return {key: each for key, each in chart_and_values(wanted, secrets).items() if each is not None}

    return inputs_of


def cases(random, count, **options):
    return "{" + ", ".join(f"case{n}: {charts.random_yaml(random, **options)}" for n in range(count)) + "}"


def random_chart_and_values(seed, default_scalars=charts.SCALARS):
    """The subchart has no null default. Whether Helm keeps such a key varies with the layers above it."""
    random = Random(seed)
    own, for_inner = (cases(random, 40, scalars=default_scalars) for _ in range(2))
    inner = cases(random, 40, scalars=charts.SCALARS[2:])
    chart = charts.printing_chart("outer", f"{own[:-1]}, part: {for_inner}}}", inner)
    return chart, f"{cases(random, 60)[:-1]}, part: {cases(random, 60)}, global: {cases(random, 10)}}}"


def rendered(chart, values, *flags, helm=None):
    """Without `helm`, it renders with Helm 3, as the plugin does."""
    given = values if isinstance(values, str) else yaml.dump(values, default_style='"')
    return run(helm or tools.helm_program(print), "template", chart, "-f=-", *flags, given=given).stdout


def seen_by_the_chart(chart, values, helm=None):
    """Returns each value as JSON, in which 1 is not true, by the chart's name and its key."""
    return {
        (each["metadata"]["name"], key): json.dumps(value)
        for each in yaml.safe_load_all(rendered(chart, values, helm=helm))
        for key, value in charts.printed_values(each).items()
    }


# The `helm` on PATH is Helm 4, which differs from Helm 3 on a null among a chart's own defaults.
@pytest.mark.parametrize(("seed", "helm"), [(0, None), (1, "helm")])
def test_a_chart_and_its_subchart_see_the_values_that_helm_gives_them(inputs_of, tmp_path, seed, helm):
    chart, values = random_chart_and_values(seed, charts.SCALARS[2:] if helm else charts.SCALARS)
    with charts.repository({"outer": chart}) as url:
        inputs = inputs_of(f"{CHART}, values: {values}", url)
    (tmp_path / "original.tgz").write_bytes(charts.archive_of(chart))
    expected = seen_by_the_chart("original.tgz", values, helm)
    assert len(expected) > 100
    assert seen_by_the_chart(inputs["chart"], inputs["values"]) == expected


@pytest.mark.engine
def test_the_plugin_passes_on_whatever_is_sent_but_drops_a_null(inputs_of, tmp_path):
    with helm_plugin.running(tmp_path) as through_the_plugin:
        for seed in range(5):
            chart, values = random_chart_and_values(seed)
            with charts.repository({"outer": chart}) as url:
                inputs = inputs_of(f"{CHART}, values: {values}", url)
            release = {"name": "a", "chart": inputs["chart"], "allowNullValues": inputs["allow_null_values"]}
            as_helm_has_them = json.loads(json.dumps(inputs["values"]), parse_int=float)
            assert through_the_plugin(release | {"values": inputs["values"]}) == as_helm_has_them
        # Once this fails, charts need no copies.
        assert through_the_plugin(release | {"values": {"a": None, "b": 1}}) == {"b": 1}


@pytest.mark.parametrize(
    ("seed", "annotations"),
    list(enumerate(["a: test", "helm.sh/hook: test", "helm.sh/hook: test, helm.sh/resource-policy: keep"])),
)
def test_manifests_are_what_kubectl_reads(inputs_of, seed, annotations):
    head = f"apiVersion: example.com/v1, kind: Widget, metadata: {{name: a, annotations: {{{annotations}}}}}"
    manifest = f"{{{head}, spec: {cases(Random(seed), 100)}}}"
    inputs = inputs_of(f"manifests: [{manifest}]")

    def as_kubectl_reads(text):
        return json.loads(run("kubectl", "label", "--local", "-f=-", "-o=json", "absent-", given=text).stdout)

    printed = rendered(inputs["chart"], inputs["values"], "--no-hooks")
    assert as_kubectl_reads(printed) == as_kubectl_reads(f"---\n{manifest}")


def test_values_that_arrived_whole_before_have_the_inputs_that_they_had(inputs_of):
    assert inputs_of(f"{CHART}, values: {{a: {{}}, b: [{{c: 1.5}}], d: '', e: {charts.SIGNATURE}}}") == {
        "chart": "outer",
        "repository_opts": {"repo": "http://127.0.0.1:1"},
        "version": "1.0.0",
        "values": {"a": {}, "b": [{"c": 1.5}], "d": "", "e": charts.SIGNATURE},
    }


def test_an_empty_list_needs_no_copy_of_the_chart(inputs_of):
    inputs = inputs_of(f"{CHART}, values: {{a: []}}", login=LOGIN)
    assert (inputs["chart"], inputs["values"], inputs["allow_null_values"]) == ("outer", {"a": []}, True)
    assert inputs["repository_opts"]["password"] == PASSWORD


def test_a_copy_is_pulled_with_the_login_holds_no_secret_and_is_named_by_its_nulls(inputs_of, tmp_path):
    values = "{a: null, b: {$secret: charts}}"
    with charts.repository({"outer": charts.printing_chart("outer", "a: 1")}, f"ada:{PASSWORD}") as url:
        inputs = inputs_of(f"{CHART}, values: {values}", url, LOGIN)
        with pytest.raises(TenantryError, match=r"Cannot get chart outer 1\.0\.0 of add-on a from .*401"):
            inputs_of(f"{CHART}, values: {values}", url)
    assert seen_by_the_chart(inputs["chart"], "{}") == {}
    assert inputs["values"] == {"b": PASSWORD}

    in_a_pull_request = SimpleNamespace(plain=lambda _: None, resolved=SECRETS.resolved)
    assert inputs_of(f"{CHART}, values: {values}", url, LOGIN, in_a_pull_request) == inputs
    assert (
        inputs_of(f"{CHART}, values: {{c: null}}", url, LOGIN, in_a_pull_request)["chart"] != inputs["chart"]
    )
