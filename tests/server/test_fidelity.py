"""The authors' numbers, through a real server."""

import json

import numpy as np
import pytest

from tests.conftest import LAYOUTS
from tests.support.server import serve


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "robometer/expected.json").read_text())


def errors(server, shared, expected, layout, model=None):
    """For each case and mode, how far each value is from the authors'."""
    found = {}
    for name, case in expected["cases"].items():
        wanted = expected["outputs"][layout]["progress"][name]
        if "video" in case:
            source, fields = shared / "real" / case["video"], {"fps": case["fps"]}
        else:
            source, fields = np.load(shared / "robometer/cases" / case["file"])["frames"], {}
        if name == "hd_720x1280":
            fields["max_pixels"] = 1280 * 720
        for mode, key in [("sequence", ""), ("prefix", "frame_steps_")]:
            if f"{key}progress" not in wanted:
                continue
            reply = server.progress(source, task=case["task"], model=model or layout, mode=mode, **fields)
            count = case["shape"][0]
            assert reply["frame_indices"] == case.get("indices", list(range(count)))
            assert (reply["size"], reply["thinned"]) == (case["resized_shape"][1:3], False)
            # With frame steps, the authors' server gives a one-frame clip four values, of which the last is the step's.
            series = [wanted[f"{key}progress"][-count:], wanted[f"{key}success"][-count:]]
            found[name, mode] = np.abs(np.array([reply["progress"], reply["success"]]) - series).ravel()
    assert len(found) >= 22
    return found


@pytest.mark.parametrize("layout", LAYOUTS)
def test_float32_matches_the_authors(authors_server, shared, expected, layout):
    worst = {case: values.max() for case, values in errors(authors_server, shared, expected, layout).items()}
    print(f"{layout}: {max(worst.values()):.2g}")
    assert max(worst.values()) <= 1e-4, worst


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bfloat16_is_within_the_contracts_bound(tmp_path, shared, expected, device):
    root = shared / "robometer"
    keys = {"base": root / "tiny-base", "dtype": "bfloat16", "golden_tolerance": 0.12, "device": device}
    with serve(tmp_path, {layout: {"source": root / layout, **keys} for layout in LAYOUTS}) as server:
        for layout in LAYOUTS:
            values = np.concatenate(list(errors(server, shared, expected, layout).values()))
            print(f"{layout}: max {values.max():.3f}, mean {values.mean():.4f}")
            assert values.max() <= 0.12
            assert 1e-4 < values.mean() <= 0.02
