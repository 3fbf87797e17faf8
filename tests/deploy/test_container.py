"""What can be checked of the image without an engine to build it."""

import json
import os
import re
import subprocess
import sys
import tomllib
from urllib.parse import urlsplit

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from headway.config.settings import ServerSettings
from tests.deploy.manifests import ROOT, run

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
LOCK = (ROOT / "requirements.lock").read_text()


def test_hadolint_finds_nothing():
    run("hadolint", "--failure-threshold", "style", ROOT / "Dockerfile")


def test_the_lock_satisfies_the_project():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = dict(re.findall(r"^([\w.-]+)==(\S+)", LOCK, re.MULTILINE))
    extras = project["optional-dependencies"]
    wanted = list(map(Requirement, project["dependencies"] + extras["server"]))
    for needed in wanted:
        if needed.name == "headway":
            wanted += [Requirement(line) for extra in needed.extras for line in extras[extra]]
            continue
        pinned = pins.get(canonicalize_name(needed.name))
        assert pinned and pinned in needed.specifier, f"For {needed}, run the command at the top of requirements.lock."


def test_the_lock_names_no_index_or_folder():
    assert "/" not in LOCK


@pytest.mark.parametrize("name", ["Dockerfile", "compose.yaml"])
def test_each_variable_is_a_setting(name):
    """The server would ignore a misspelt one."""
    variables = set(re.findall(r"(?<!{)HEADWAY_(\w+)[=:]", (ROOT / name).read_text()))
    assert variables and variables <= {setting.upper() for setting in ServerSettings.model_fields}


def test_the_health_check_tells_ready_from_not(server, gpuless):
    _, *arguments = json.loads(re.search(r"^HEALTHCHECK .* CMD (.*)", DOCKERFILE, re.MULTILINE)[1])
    for target, code in ((server, 0), (gpuless, 1)):
        variables = os.environ | {"HEADWAY_PORT": str(urlsplit(target.url).port)}
        result = subprocess.run([sys.executable, *arguments], env=variables, capture_output=True)
        assert (result.returncode, result.stderr) == (code, b"")


def test_compose_starts_locked_down_and_not_without_a_key():
    command = ("docker-compose", "--file", ROOT / "compose.yaml", "--profile", "cpu", "config", "--format", "json")
    services = json.loads(run(*command, env={"HEADWAY_API_KEY": "key"}))["services"]
    assert set(services) == {"gpu", "cpu"}
    for service in services.values():
        mounts = {volume["target"]: volume.get("source") for volume in service["volumes"]}
        assert (ROOT / mounts["/config"] / "models.yaml").is_file()
        assert service["read_only"] and {"/cache", "/tmp"} <= mounts.keys()
        assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
    with pytest.raises(AssertionError, match="HEADWAY_API_KEY"):
        run(*command, env={})
