"""The snippets of README.md and docs/*.md, run against a live server.

What runs: each ```python block, and in ```sh blocks each command that starts with `curl` or `headway`.
A page's Python blocks are one program, so a block may use the names of those before it.

To mark a block as not runnable, put this on the line above its opening fence:

    <!-- not run -->

Snippets address http://localhost:8000, which is also $HEADWAY_URL, so `headway score` uses the server with or without
`--url`. The default model is a small Robometer. `robometer-4b` names it too, and `goal-dinov2` names one of the goal
family. They run in a folder that holds what `folder` below makes.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
from PIL import Image

from benchmarks.launch import environment
from benchmarks.synthetic.dataset import write_dataset
from headway.checkpoint.control import ControlVector
from headway.config.models import ASSETS
from tests.support.clips import noise

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?P<skip><!-- not run -->\s*)?^ *```(?P<kind>\w*)\n(?P<code>.*?)^ *```$", re.S | re.M)
COMMAND = re.compile(r"^(?:\$ )?(?:\.venv/bin/)?((?:curl|headway) .*)", re.M)
ADDRESS = r"(?:localhost|127\.0\.0\.1):8000"
MODELS = {"robometer-4b": "tiny", "goal-dinov2": "goal"}
SHELL = """set -eo pipefail
curl() { command curl --silent --show-error --fail-with-body --noproxy '*' "$@"; }
headway() { "$PYTHON" -m headway "$@"; }
"""


def snippets(text):
    """A page's programs, as (language, code)."""
    blocks = [(block["kind"], dedent(block["code"])) for block in BLOCK.finditer(text) if not block["skip"]]
    python = "\n".join(code for kind, code in blocks if kind == "python")
    shell = "\n".join(code for kind, code in blocks if kind in ("sh", "bash")).replace("\\\n", " ")
    return [(kind, code) for kind, code in {"python": python, "sh": "\n".join(COMMAND.findall(shell))}.items() if code]


@pytest.fixture
def folder(tmp_path, generated):
    write_dataset(tmp_path / "my_dataset", 2, 6, (64, 64))
    (tmp_path / "robometer-nf4").symlink_to(generated())
    ControlVector("qwen3vl", {layer: np.ones(8, np.float32) for layer in range(1, 24)}).write(tmp_path / "careful.gguf")
    (tmp_path / "rollouts").mkdir()
    for name in ("rollout", "example", "a", "b", "rollouts/episode_1", "rollouts/episode_2"):
        shutil.copy(ASSETS / "example.mp4", tmp_path / f"{name}.mp4")
    shutil.copy(ASSETS / "example-goal.png", tmp_path / "goal.png")
    shutil.copytree(ASSETS, tmp_path / ASSETS.relative_to(ASSETS.parents[2]))
    np.save(tmp_path / "frames.npy", noise(10))
    for index, frame in enumerate(noise(3)):
        Image.fromarray(frame).save(tmp_path / f"frame{index}.png")
    (tmp_path / "manifest.csv").write_text("video,task\nrollouts/episode_1.mp4,open the drawer\na.mp4,stack the cups\n")
    return tmp_path


def run(kind, code, server, folder):
    if kind == "sh" and not shutil.which("curl"):
        (pytest.fail if environment(folder).get("CI") else pytest.skip)("needs curl")
    for line in code.splitlines():
        addresses = re.findall(r"\b(?:http|ws)s?://([^/\s\"')]+)", line) or [line] * line.startswith("curl ")
        assert all(re.search(ADDRESS, each) for each in addresses), f"Use localhost:8000, or mark the block: {line}"
    code = re.sub(ADDRESS, server.url.removeprefix("http://"), code)
    for name, served in MODELS.items():
        code = code.replace(name, served)
    command = [sys.executable, "-c", code] if kind == "python" else ["bash", "-c", SHELL + code]
    variables = environment(folder, HEADWAY_URL=server.url, PYTHON=sys.executable)
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize(
    ("kind", "code"),
    [pytest.param(*each, id=f"{page.name}-{each[0]}") for page in PAGES for each in snippets(page.read_text())],
)
def test_the_snippets_of_a_page_run(kind, code, server, folder):
    done = run(kind, code, server, folder)
    assert done.returncode == 0, f"{code}\n{done.stdout[-2000:]}\n{done.stderr}"


def test_a_stale_snippet_fails_unless_it_is_marked(server, folder):
    page = "```sh\nmake run\ncurl -F video=@rollout.mp4 \\\n  -F tusk=a localhost:8000/progress | cat\n```\n"
    [snippet] = snippets(f"```yaml\na: b\n```\n{page}")
    done = run(*snippet, server, folder)
    assert done.returncode and "unknown field 'tusk'" in done.stdout
    assert not snippets(f"<!-- not run -->\n{page}")
