import os
from pathlib import Path

import pytest

from tests.support.shared import SHARED


@pytest.fixture(scope="session")
def shared() -> Path:
    """The folder of outside test files. CI requires it; elsewhere its tests are skipped."""
    if not (SHARED / "robometer").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {SHARED} (or set HEADWAY_SHARED)")
    return SHARED
