"""Where the outside test files are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("HEADWAY_SHARED") or ROOT.parent / "shared").resolve()
