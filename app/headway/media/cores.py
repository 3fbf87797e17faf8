"""How many cores this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

CEILING = 16
"""A pod with no CPU limit sees every core of its node, and has not the memory for a decoder on each."""
CPU_MAX = Path("/sys/fs/cgroup/cpu.max")


def cores(most: int = CEILING) -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # With no limit, the quota is "max".
        quota, period = map(int, CPU_MAX.read_text().split())
        count = min(count, math.ceil(quota / period))
    return min(count, most)
