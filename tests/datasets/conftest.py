import shutil

import pytest

from benchmarks.synthetic.dataset import write_dataset
from tests.datasets.layouts import Table, run


@pytest.fixture(scope="session")
def three(tmp_path_factory):
    """Three episodes of 11 frames in one video, so that the second does not start on a keyframe."""
    return write_dataset(tmp_path_factory.mktemp("three"), 3, 11, (64, 96))


@pytest.fixture
def dataset(three, tmp_path):
    """A copy to change."""
    return shutil.copytree(three, tmp_path / "dataset")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "labels.parquet"


@pytest.fixture
def label(server, output):
    """Labels a dataset on the server, and checks the exit code."""

    def labelled(dataset, *flags, status=0):
        done = run(dataset, "--url", server.url, "--output", output, *flags)
        assert done.exit_code == status, done.output
        return done

    return labelled


@pytest.fixture(scope="session")
def many(tmp_path_factory, server):
    """Twelve episodes in three videos, and their table from an unbroken run."""
    folder = tmp_path_factory.mktemp("many")
    root = write_dataset(folder / "dataset", 12, 9, (64, 96), per_file=5, seed=1)
    assert run(root, "--url", server.url, "--output", folder / "all.parquet").exit_code == 0
    return root, Table.read(folder / "all.parquet")
