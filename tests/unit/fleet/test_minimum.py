"""`minimum`, and the pins that hold a tenant back."""

import pytest

from tenantry.fleet.checks.minimum import pins_behind
from tests.support import composed

MINIMUM = {"talos": "1.12.6", "kubernetes": "1.33.0"}


def faults(folder, own, files=None, minimum=MINIMUM):
    return composed.faults(composed.write(folder, own, files, minimum=minimum))


@pytest.mark.parametrize(
    "own", ["", "kubernetes: 1.33.0", "patches: [{machine: {kubelet: {image: 'a:5/b:v1.33.1-fat'}}}]"]
)
def test_the_minimum_itself_and_later_versions_pass(tmp_path, own):
    assert faults(tmp_path, own) == []


def test_an_older_pin_is_refused_where_it_is_written(tmp_path):
    assert faults(tmp_path, "extends: old\ntalos: 1.12.5", {"profiles/old.yaml": "kubernetes: 1.32.9"}) == [
        "profiles/old.yaml:1: kubernetes: 1.32.9 is below fleet.yaml's `minimum.kubernetes`, 1.33.0; "
        "raise it, or remove it to get the fleet's 1.34.3",
        "tenants/acme.yaml:4: talos: 1.12.5 is below fleet.yaml's `minimum.talos`, 1.12.6; "
        "raise it, or remove it to get the fleet's 1.12.6",
    ]


def test_a_cluster_that_could_not_reach_it_in_one_step_is_told_the_next(tmp_path):
    assert faults(tmp_path, "kubernetes: 1.31.0")[0].endswith("it first needs a minimum of 1.32.0")


def test_a_default_below_it_is_refused_too(tmp_path):
    (fault,) = faults(tmp_path, "", minimum={"kubernetes": "1.35.0"})
    assert "set `kubernetes`, or fleet.yaml's `defaults.kubernetes`, to that or later" in fault


@pytest.mark.parametrize("image", ["a:v1.32.0", "a:latest", "a", f"a:v1.34.3@sha256:{'0' * 64}"])
def test_an_image_in_a_patch_is_no_way_around_it(tmp_path, image):
    (fault,) = faults(
        tmp_path, f"controlPlane: {{patches: [{{cluster: {{apiServer: {{image: '{image}'}}}}}}]}}"
    )
    assert fault.startswith("tenants/acme.yaml:3: controlPlane.patches[0].cluster.apiServer.image: ")
    assert fault.endswith("end the image with a tag such as :v1.34.3, or remove it")


@pytest.mark.parametrize(
    ("own", "profile", "pins"),
    [
        ("", "{}", []),
        ("kubernetes: 1.35.0", "kubernetes: soon", []),
        (
            "",
            "kubernetes: 1.33.0",
            ["profiles/p.yaml:1: kubernetes: pins 1.33.0, and the fleet's default is 1.34.3"],
        ),
        (
            "talos: 1.12.6",
            "talos: 1.13.0",
            ["tenants/acme.yaml:4: talos: pins 1.12.6, and that of the profile p is 1.13.0"],
        ),
    ],
)
def test_a_pin_holds_back_if_it_is_below_what_it_overrides(tmp_path, own, profile, pins):
    tenant = composed.acme(tmp_path, f"extends: p\n{own}", {"profiles/p.yaml": profile})
    assert composed.shown(tmp_path, pins_behind(tenant)) == pins
