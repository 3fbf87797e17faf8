"""Times vLLM on the same shape. It pins its own torch, so this runs as a script in vLLM's environment.

It reads a request as JSON on standard input and prints the median milliseconds. vLLM has no Robometer heads, so it
prefills random weights and samples one token.
"""

import json
import statistics
import sys
import time

import numpy as np
from PIL import Image
from vllm import LLM, SamplingParams


def main(checkpoint: str, workloads: dict[str, tuple[int, int, int, int]], repeats: int) -> dict[str, float]:
    model = LLM(
        checkpoint,
        load_format="dummy",
        hf_overrides={"architectures": ["Qwen3VLForConditionalGeneration"]},
        max_model_len=8192,
        limit_mm_per_prompt={"image": 16, "video": 0},
        mm_processor_kwargs={"size": {"shortest_edge": 4096, "longest_edge": 640 * 480}},
        gpu_memory_utilization=0.6,
    )
    random, medians = np.random.default_rng(), {}
    for name, (clips, count, height, width) in workloads.items():
        times = []
        for _ in range(1 + repeats):
            requests = [
                {
                    "prompt": f"{random.integers(10**6)}{' the' * 70}"
                    + "Picture 1: <|vision_start|><|image_pad|><|vision_end|>." * count,
                    "multi_modal_data": {"image": [Image.fromarray(frame) for frame in clip]},
                }
                for clip in random.integers(0, 256, (clips, count, height, width, 3), np.uint8)
            ]
            began = time.perf_counter()
            model.generate(requests, SamplingParams(max_tokens=1), use_tqdm=False)
            times.append(1000 * (time.perf_counter() - began))
        medians[name] = statistics.median(times[1:])
    return medians


if __name__ == "__main__":
    print(json.dumps(main(**json.load(sys.stdin))))
