"""Scrapes a simulated controller, and has the real promtool evaluate the chart's alerts on what it served."""

import json
import shutil
from collections import defaultdict

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support import debian
from tests.support.site import REPOSITORY, run

ALERTS = REPOSITORY / "deploy/chart/alerts.yaml"


def alert_names():
    return {
        rule["alert"] for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]
    }


def find_promtool():
    return shutil.which("promtool") or debian.unpacked("promtool", "prometheus") / "bin/promtool"


class Prometheus:
    """Scrapes each replica once in a simulated minute. `scrape` returns a replica's /metrics.

    The rules are evaluated half a minute after each scrape. Were the two in step, which in a real Prometheus
    they are not, `increase` would never have to extrapolate.
    """

    def __init__(self, promtool, simulation, scrape):
        self._promtool, self._simulation, self._scrape = promtool, simulation, scrape
        self._minute, self._series, self._expectations = 0, defaultdict(dict), []
        # The moment that is 0 on promtool's clock.
        self._origin = None

    def watch(self, minutes):
        clock = self._simulation.clock
        self._origin = self._origin or clock.time() + 30
        for _ in range(minutes):
            self._minute += 1
            self._simulation.run(round(self._origin + 60 * self._minute - 30 - clock.time()))
            for replica in self._simulation.replicas:
                self._store(self._scrape(replica), instance=self._simulation.started.index(replica))

    def expect(self, *alerts):
        """Notes that these alerts, each in PromQL's notation, and no others are firing now."""
        self._expectations.append(
            {
                "expr": 'count without (alertstate) (ALERTS{alertstate="firing"})',
                "eval_time": f"{self._minute}m",
                "exp_samples": [{"labels": each, "value": 1} for each in alerts],
            }
        )

    def check(self):
        assert self._expectations
        series = [{"series": name, "values": self._values(each)} for name, each in self._series.items()]
        test = {"interval": "30s", "input_series": series, "promql_expr_test": self._expectations}
        (file := self._simulation.root / "alerts-test.yaml").write_text(
            yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [test]})
        )
        run(self._promtool, "test", "rules", file)

    def _store(self, text, instance):
        for sample in (each for family in text_string_to_metric_families(text) for each in family.samples):
            labels = {**sample.labels, "instance": str(instance)}
            selector = ",".join(f"{name}={json.dumps(value)}" for name, value in labels.items())
            offset = self._origin if sample.name.endswith("_timestamp_seconds") else 0
            self._series[f"{sample.name}{{{selector}}}"][self._minute] = sample.value - offset

    def _values(self, by_minute):
        minutes = range(1, self._minute + 1)
        return " ".join(f"_ {by_minute[each]:f}" if each in by_minute else "_ stale" for each in minutes)
