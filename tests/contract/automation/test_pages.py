"""The controller's pages in Chromium."""

import re

import pytest

from tests.support import browser
from tests.support.controller import API_TOKEN, serving
from tests.support.simulation import simulating

pytestmark = pytest.mark.browser

TAGS = {"owner": "payments", "contact": "payments-platform-oncall@example.com", "runbook": "w" * 60}


@pytest.fixture
def url(tmp_path, server_thread):
    with simulating(tmp_path) as sim:
        sim.write_tenant("acme", id=1, pools={"general": {}}, tags=TAGS)
        sim.write_tenant("globex", id=2)
        sim.write_tenant("huge", id=3, controlPlane={"memory": "999Gi"})
        sim.write_tenant("broken", id=4, **{"<script>alert(1)</script>": 1})
        replica = sim.start()
        sim.sweep()
        with serving(server_thread, replica.controller) as api:
            yield api.url


def test_the_pages_show_the_fleet_escape_its_text_and_fit_a_phone(url, tmp_path):
    with browser.tab(http_credentials={"username": "", "password": API_TOKEN}) as page:
        page.goto(url)
        assert page.locator("#tenants td:first-child").all_inner_texts() == [
            "huge",
            "broken",
            "acme",
            "globex",
        ]
        assert "<script>alert(1)</script>: unknown key" in page.inner_text("#tenants")
        assert page.inner_text("#site-dc1").count("acme 4Gi, 2 vCPUs") == 2
        page.screenshot(path=tmp_path / "fleet.png", full_page=True)
        page.click("text=acme")
        assert re.search(
            r"acme-general-1\s+Ready\s+running\s+127\.64\.1\.10\s+pve", page.inner_text("#nodes")
        )
        assert re.search(r"\d+ s ago\s+apply\s+succeeded", page.inner_text("#runs"))
        page.screenshot(path=tmp_path / "tenant.png", full_page=True)
        page.set_viewport_size({"width": 380, "height": 700})
        page.goto(f"{url}/tenants/huge")
        assert "not 999Gi" in page.inner_text("#runs")
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_no_tag_pushes_a_remark_off_the_page(url, tmp_path):
    with browser.tab(http_credentials={"username": "", "password": API_TOKEN}) as page:
        page.goto(url)
        assert TAGS["contact"] in page.inner_text("#tenants")
        for width in (1280, 1000, 800, 390):
            page.set_viewport_size({"width": width, "height": 700})
            page.screenshot(path=tmp_path / f"{width}.png", full_page=True)
            card = page.locator(".card:has(#tenants)")
            assert card.evaluate("card => card.scrollWidth - card.clientWidth") == 0, width
