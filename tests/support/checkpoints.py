"""Changed copies of checkpoints."""

import json
import shutil

import yaml
from safetensors.torch import load_file, save_file


def changed(source, folder, tensors=None, **files):
    """Copy a checkpoint. `tensors` edits its tensors in place; `config_json` and `config_yaml` edit those files."""
    shutil.copytree(source, folder, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    if tensors:
        shards = list(folder.glob("model*.safetensors"))
        stored = {name: x.clone() for shard in shards for name, x in load_file(shard).items()}
        tensors(stored)
        for path in [*shards, *folder.glob("*.index.json")]:
            path.unlink()
        save_file(stored, folder / "model.safetensors")
    for name, edit in files.items():
        path = folder / ".".join(name.rsplit("_", 1))
        content = (json.loads if path.suffix == ".json" else yaml.safe_load)(path.read_text())
        edit(content)
        path.write_text(json.dumps(content))
    return folder
