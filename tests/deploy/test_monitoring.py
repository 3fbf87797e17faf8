"""Alerts, the dashboard and the autoscaler's query."""

import json
import re
import shutil
from itertools import chain
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.manifests import DEPLOY, ROOT, run
from tests.support.clips import noise

RULES = yaml.safe_load((DEPLOY / "monitoring/alerts.yaml").read_text())["spec"]
ALERTS = {rule["alert"]: rule["expr"] for group in RULES["groups"] for rule in group["rules"]}
CASES = Path(__file__).parent / "alerts.test.yaml"
ADDED_BY_PROMETHEUS = {"namespace", "pod"}


def queries():
    panels = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())["panels"]
    triggers = yaml.safe_load((DEPLOY / "keda/scaled-object.yaml").read_text())["spec"]["triggers"]
    drawn = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]
    return [*ALERTS.values(), *drawn, *(trigger["metadata"]["query"] for trigger in triggers)]


def test_alerts_fire_when_they_should_and_only_then(tmp_path):
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(RULES))
    run("promtool", "test", "rules", shutil.copy(CASES, tmp_path))


def test_each_alert_is_tested_and_explained():
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]]
    for firing in (True, False):
        assert {check["alertname"] for check in checks if ("exp_alerts" in check) == firing} == set(ALERTS)
    assert set(re.findall(r"`(Headway[A-Z]\w+)`", (ROOT / "docs/operations.md").read_text())) == set(ALERTS)


def test_each_query_parses(tmp_path):
    rules = [{"record": f"query_{index}", "expr": query} for index, query in enumerate(queries())]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]}))
    run("promtool", "check", "rules", tmp_path / "rules.yaml")


def test_the_weights_and_the_budget_are_exported(server, gpuless):
    revision = server.progress(noise(2), task="stack the cups")["revision"]
    assert server.metric("headway_model_info", model="tiny", revision=revision) == 1
    assert gpuless.metric("headway_memory_budget_bytes", device="cuda:0") == 12e9
    assert 4e9 < server.metric("headway_memory_budget_bytes", device="cpu") < 4.1e9


def test_each_metric_and_label_is_in_a_real_scrape(server, gpuless):
    server.progress(noise(2), task="stack the cups")
    families = (text_string_to_metric_families(each.http.get("/metrics").text) for each in (server, gpuless))
    samples = [sample for family in chain(*families) for sample in family.samples]
    labels = {sample.name: set(sample.labels) | ADDED_BY_PROMETHEUS for sample in samples}
    stages = {sample.labels.get("stage") for sample in samples}
    for query in queries():
        metrics = re.findall(r"headway_\w+", query)
        named = re.findall(r'(\w+)[!=~]+"', query) + re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        assert metrics and all(metric in labels and set(named) <= labels[metric] for metric in metrics), query
        assert set(re.findall(r'stage!?="(\w+)"', query)) <= stages, query
