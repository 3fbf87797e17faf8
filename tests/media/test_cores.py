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
