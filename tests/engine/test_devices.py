"""A machine whose GPU Headway cannot use."""

import pytest
import torch

from headway.config.models import ASSETS, read_models
from headway.engine.devices import device_of, present
from headway.engine.startup import backend
from headway.errors import ConfigError


def card(monkeypatch, capability, driver=True):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: driver)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla T4")


def shipped():
    return {name: str(device_of(spec)) for name, spec in present(read_models(ASSETS / "models.yaml")).items()}


@pytest.mark.parametrize(("capability", "driver", "cause"), [((7, 5), True, "Tesla T4"), ((8, 6), False, "driver")])
def test_the_shipped_models_still_serve_and_the_log_says_why(monkeypatch, caplog, capability, driver, cause):
    card(monkeypatch, capability, driver)
    assert shipped() == {"goal-dinov2": "cpu"}
    assert cause in caplog.text
    with pytest.raises(ConfigError, match=cause):
        backend(torch.device("cuda:0"))


def test_a_card_that_can_run_them_gets_them(monkeypatch):
    card(monkeypatch, (8, 6))
    assert shipped() == {"robometer-4b": "cuda:0", "goal-dinov2": "cuda:0"}
