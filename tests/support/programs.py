"""Outside programs, which `.ci/tools` installs."""

import os
import shutil
import sysconfig

import pytest


def program(name):
    """The program's path. CI requires it; elsewhere its tests are skipped."""
    path = shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}, which .ci/tools installs")
    return path
