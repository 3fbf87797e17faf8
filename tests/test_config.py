"""models.yaml as people type and save it."""

import pytest

from headway.checkpoint.source import locate
from headway.config.models import ASSETS, read_models
from headway.errors import ConfigError
from tests.support.server import headway

CLEAN = "models:\n  première:\n    family: robometer\n    source: ./weights\n    golden: golden/a.json\n"


def read(folder, content):
    (folder / "models.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_models(folder / "models.yaml")


def test_paths_are_relative_to_the_file_and_a_folder_wins_over_a_hub_id(tmp_path):
    (spec,) = read(tmp_path, CLEAN).values()
    assert (spec.source, spec.golden) == (tmp_path / "weights", tmp_path / "golden/a.json")
    assert read(tmp_path, CLEAN.replace("./weights", "owner/name"))["première"].source == "owner/name"
    (tmp_path / "owner/name").mkdir(parents=True)
    assert read(tmp_path, CLEAN.replace("./weights", "owner/name"))["première"].source == tmp_path / "owner/name"


@pytest.mark.parametrize(
    "saved", [CLEAN.replace("\n", "\r\n"), CLEAN.encode("utf-8-sig"), CLEAN.encode("utf-16"), f"---\n{CLEAN}\n\n# end"]
)
def test_other_editors_give_the_same_models(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, CLEAN)


def test_values_stay_as_typed(tmp_path):
    specs = read(tmp_path, "models:\n  1.10: {family: goal, source: a/b, revision: 0123456, golden_tolerance: 1e-2}")
    assert (specs["1.10"].revision, specs["1.10"].golden_tolerance) == ("0123456", 0.01)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "    quantise: nf4\n", "unknown key 'models.première.quantise'"),
        (CLEAN + "    family: goal\n", "repeated key 'family'"),
        (CLEAN + CLEAN.removeprefix("models:\n"), "repeated key 'première'"),
        (CLEAN + "    device: gpu\n", "'gpu'"),
        (CLEAN + "    quantize_min_weights: 10\n", "needs `quantize: nf4`"),
        (CLEAN.replace("    family: robometer\n", ""), "missing key 'models.première.family'"),
        (CLEAN.replace("    ", "\t"), "line 3"),
        (CLEAN.encode("cp1252"), "utf-8|invalid continuation"),
        (CLEAN.replace("./weights", "a/b@v1") + "    revision: v2\n", "already pinned"),
        ("", "`models:`"),
    ],
)
def test_a_mistake_is_named(tmp_path, content, cause):
    with pytest.raises(ConfigError, match=cause):
        read(tmp_path, content)


def test_the_shipped_file_is_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read_models(None) == read_models(ASSETS / "models.yaml")
    assert list(read_models(None)) == ["robometer-4b", "goal-dinov2"]


def test_the_command_names_an_unknown_family(tmp_path):
    read(tmp_path, CLEAN.replace("robometer", "robo"))
    done = headway(tmp_path, "serve")
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "there is no 'robo'" in done.stderr


def test_a_clone_of_the_owners_code_does_not_hide_a_hub_id(tmp_path):
    (tmp_path / "robometer").mkdir()
    assert read(tmp_path, CLEAN.replace("./weights", "robometer/4B"))["première"].source == "robometer/4B"
    assert read(tmp_path, CLEAN.replace("weights", "robometer/4B"))["première"].source == tmp_path / "robometer/4B"


@pytest.mark.parametrize("key", ["base", "adapter", "heads"])
@pytest.mark.parametrize("revision", ["v2", "refs/pr/1"])
def test_a_hub_id_can_be_pinned(tmp_path, monkeypatch, key, revision):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, revision, **_: tmp_path / name / revision)
    (spec,) = read(tmp_path, f"{CLEAN}    {key}: lab/tune@{revision}\n").values()
    assert locate(getattr(spec, key)).folder == tmp_path / "lab/tune" / revision
