"""The manifests against a real API server, and against the server that they configure."""

import copy

import pytest
import yaml

from headway.config.models import ASSETS, read_models
from headway.config.settings import ServerSettings
from tests.deploy.manifests import DEPLOY, one, pod, render, settings
from tests.support.clips import noise
from tests.support.server import problem

OPERATORS_KINDS = {"ScaledObject", "ServiceMonitor", "PrometheusRule"}


def address(cluster, item):
    group = f"/apis/{item['apiVersion']}" if "/" in item["apiVersion"] else "/api/v1"
    kind = next(each for each in cluster.get(group).json()["resources"] if each["kind"] == item["kind"])
    scope = f"/namespaces/{item['metadata']['namespace']}" if kind["namespaced"] else ""
    return f"{group}{scope}/{kind['name']}/{item['metadata']['name']}"


def apply(cluster, item, dry=True):
    """What `kubectl apply --server-side` sends."""
    params = {"fieldManager": "test", "fieldValidation": "Strict"} | ({"dryRun": "All"} if dry else {})
    headers = {"Content-Type": "application/apply-patch+yaml"}
    return cluster.patch(address(cluster, item), content=yaml.safe_dump(item), params=params, headers=headers)


def as_pod(objects):
    metadata = {"name": "headway", "namespace": "headway"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": copy.deepcopy(pod(objects))}


@pytest.fixture(scope="module")
def prepared(cluster):
    """A dry run needs its namespace to exist."""
    apply(cluster, one(render("base"), "Namespace"), dry=False).raise_for_status()
    return cluster


@pytest.mark.parametrize("parts", [("base",), ("cpu",), ("base", "monitoring", "keda")], ids="+".join)
def test_the_api_server_accepts_each_object_without_a_warning(prepared, parts):
    objects = render(*parts)
    for item in (*objects, as_pod(objects)):
        if item["kind"] not in OPERATORS_KINDS:
            reply = apply(prepared, item)
            assert reply.is_success, reply.text
            assert "warning" not in reply.headers


def test_the_dry_run_refuses_a_typo_and_the_namespace_a_laxer_pod(prepared):
    misspelt, lax = as_pod(render("base")), as_pod(render("base"))
    misspelt["spec"]["containers"][0]["readynessProbe"] = {}
    del lax["spec"]["containers"][0]["securityContext"]["capabilities"]
    assert "field not declared in schema" in apply(prepared, misspelt).json()["message"]
    assert "violates PodSecurity" in apply(prepared, lax).json()["message"]


def test_there_is_no_default_key_and_applying_again_keeps_yours(prepared):
    secret = one(render("base"), "Secret")
    assert "data" not in apply(prepared, secret, dry=False).json()
    headers = {"Content-Type": "application/merge-patch+json"}
    prepared.patch(address(prepared, secret), json={"stringData": {"api-key": "mine"}}, headers=headers)
    assert list(apply(prepared, secret, dry=False).json()["data"]) == ["api-key"]


def test_without_a_gpu_the_pod_is_never_ready_and_nothing_else_is_served(gpuless):
    (container,) = pod(render("base"))["containers"]
    probes = {kind: container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "readiness", "liveness")}
    statuses = {kind: gpuless.http.get(path).status_code for kind, path in probes.items()}
    assert statuses == {"startup": 503, "readiness": 503, "liveness": 200}
    gpuless.http.headers["Authorization"] = "Bearer key"
    assert "there is no cuda" in problem(gpuless.post(noise(2), task="stack the cups"), 503)


@pytest.mark.parametrize("overlay", ["base", "cpu"])
def test_settings_are_the_servers_and_leave_it_time_to_stop(overlay):
    objects = render(overlay)
    chosen = ServerSettings(**{name.removeprefix("HEADWAY_").lower(): text for name, text in settings(objects).items()})
    assert chosen.drain_seconds > 0
    assert chosen.drain_seconds + chosen.shutdown_seconds < pod(objects)["terminationGracePeriodSeconds"]
    assert pod(objects)["enableServiceLinks"] is False


@pytest.mark.parametrize(("overlay", "device"), [("base", "cuda"), ("cpu", "cpu")])
def test_the_model_is_a_shipped_one_on_the_device_that_the_pod_asks_for(overlay, device):
    ((name, spec),) = read_models(DEPLOY / overlay / "models.yaml").items()
    assert spec == read_models(ASSETS / "models.yaml")[name].model_copy(update={"device": device, "optional": False})
    assert ("nvidia.com/gpu" in pod(render(overlay))["containers"][0]["resources"]["limits"]) == (device == "cuda")


def test_keda_adds_a_replica_before_streams_are_refused():
    objects = render("base", "keda")
    triggers = [trigger["metadata"] for trigger in one(objects, "ScaledObject")["spec"]["triggers"]]
    (threshold,) = (int(each["threshold"]) for each in triggers if "headway_open_streams" in each["query"])
    # The autoscaler ignores a value within a tenth of its target.
    assert 1.1 * threshold < int(settings(objects).get("HEADWAY_MAX_STREAMS", ServerSettings().max_streams))


def test_keda_alone_sets_the_count_of_replicas():
    assert "replicas" not in one(render("base", "keda"), "Deployment")["spec"]
