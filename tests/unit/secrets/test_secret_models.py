"""The forms of a grant, a login and a reference."""

import pytest
from pydantic import TypeAdapter, ValidationError

from tenantry.fleet import secret_references
from tenantry.fleet.schema.secrets import ChartRepositoryOrUrl, Grant, RegistryLogin

HARBOR = {"$secret": "harbor"}


def errors(model, data):
    with pytest.raises(ValidationError) as caught:
        TypeAdapter(model).validate_python(data)
    return " ".join(each["msg"] for each in caught.value.errors())


def test_a_grant_covers_the_tenants_that_it_names():
    assert Grant(env="A", tenants="all").covers("acme")
    assert Grant(env="A", tenants=["acme"]).covers("acme")
    assert not Grant(env="A", tenants=["acme", "all"]).covers("ac")


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (Grant, "hunter2", "never written here"),
        (Grant, {"env": "A", "file": "a", "tenants": "all"}, "never written here"),
        (Grant, {"env": "A"}, "required"),
        (Grant, {"env": "A", "tenants": "acme"}, "must be `all`, or a list"),
        (RegistryLogin, {"username": "a", "password": "hunter2"}, "use {$secret: NAME}"),
        (RegistryLogin, {"username": "a", "password": {"env": "HOME"}}, "use {$secret: NAME}"),
        (RegistryLogin, {"username": "a", "password": {"$secret": "hunter2!"}}, "takes a name"),
        (RegistryLogin, {"username": "a", "password": {**HARBOR, "b": 1}}, "remove the keys beside it"),
        (ChartRepositoryOrUrl, {"url": "https://example.com", "password": HARBOR}, "needs both"),
        (ChartRepositoryOrUrl, {"url": "oci://a.example", "username": "a", "password": HARBOR}, "no login"),
    ],
)
def test_a_wrong_form_is_refused_and_not_echoed(model, data, message):
    assert message in errors(model, data)
    assert "hunter2" not in errors(model, data)


def test_a_chart_repository_is_a_url_or_has_a_login():
    read = TypeAdapter(ChartRepositoryOrUrl).validate_python
    assert (read("oci://example.com/a/").url, read("oci://example.com/a").login) == (
        "oci://example.com/a",
        {},
    )
    login = {"username": "puller", "password": HARBOR}
    assert read({"url": "https://example.com", **login}).login == login


def test_references_are_found_and_replaced_at_any_depth():
    data = {"a": [1, {"b": HARBOR}], "c": ({"env": "HOME"},)}
    assert list(secret_references.references_in(data)) == [(("a", 1, "b"), HARBOR)]
    assert secret_references.replaced(data, str.upper) == {"a": [1, {"b": "HARBOR"}], "c": ({"env": "HOME"},)}
    assert secret_references.names_in(RegistryLogin(username="a", password=HARBOR)) == {"harbor"}
