import json

import pytest
from click.testing import CliRunner
from safetensors.torch import load_file

from headway.cli.checkpoint import checkpoint
from headway.errors import HeadwayError


class Toolbox:
    """`headway checkpoint`, in the test's own process."""

    def _run(self, *arguments):
        return CliRunner().invoke(checkpoint, list(map(str, arguments)), catch_exceptions=False)

    def text(self, *arguments, status=0):
        result = self._run(*arguments)
        assert result.exit_code == status, result.output
        return result.stdout

    def json(self, *arguments, status=0):
        return json.loads(self.text(*arguments, "--json", status=status))

    def error(self, *arguments):
        with pytest.raises(HeadwayError) as caught:
            self._run(*arguments)
        return caught.value.detail


@pytest.fixture(scope="session")
def toolbox():
    return Toolbox()


@pytest.fixture(scope="session")
def formats(shared):
    return shared / "formats"


@pytest.fixture(scope="session")
def known(formats):
    """What each format's own library decodes or computes."""
    return load_file(formats / "expected.safetensors")


@pytest.fixture(scope="session")
def bf16(generated):
    return generated(nf4=False)
