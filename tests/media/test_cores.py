"""The size of the decoder pool on a large node."""

import os

import pytest

from headway.media import cores


@pytest.mark.parametrize(
    ("limit", "count"), [("250000 100000\n", 3), ("10000 100000\n", 1), ("max 100000\n", 16), (None, 16)]
)
def test_a_pod_decodes_on_its_own_cores(tmp_path, monkeypatch, limit, count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(192), raising=False)
    monkeypatch.setattr(cores, "CPU_MAX", tmp_path / "cpu.max")
    if limit:
        cores.CPU_MAX.write_text(limit)
    assert cores.cores() == count


def test_torch_keeps_within_the_quota(tmp_path, monkeypatch):
    import torch

    from headway.engine.startup import backend

    before = torch.get_num_threads()
    monkeypatch.setattr(cores, "CPU_MAX", tmp_path / "cpu.max")
    cores.CPU_MAX.write_text("100000 100000\n")
    torch.set_num_threads(4)
    try:
        backend(torch.device("cpu"))
        assert torch.get_num_threads() == 1
    finally:
        torch.set_num_threads(before)
