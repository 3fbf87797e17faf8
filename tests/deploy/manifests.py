"""The manifests as Kustomize renders them."""

import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import yaml

from tests.support.programs import program

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def run(name, *arguments, **options):
    """What an outside program prints. It must succeed."""
    result = subprocess.run([program(name), *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@cache
def render(base, *components):
    """The objects of an overlay such as users write."""
    with tempfile.TemporaryDirectory() as folder:
        first, *rest = (os.path.relpath(DEPLOY / name, Path(folder).resolve()) for name in (base, *components))
        Path(folder, "kustomization.yaml").write_text(yaml.safe_dump({"resources": [first], "components": rest}))
        return list(yaml.safe_load_all(run("kustomize", "build", folder)))


def one(objects, kind, prefix="headway"):
    (found,) = (each for each in objects if each["kind"] == kind and each["metadata"]["name"].startswith(prefix))
    return found


def pod(objects):
    return one(objects, "Deployment")["spec"]["template"]["spec"]


def settings(objects):
    return one(objects, "ConfigMap", "headway-settings")["data"]
