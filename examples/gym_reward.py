"""A Gymnasium wrapper that rewards the change in progress.

    python examples/gym_reward.py MountainCar-v0 --task "drive the car up to the flag"

This runs a random policy in any environment that renders to RGB arrays. To train, wrap yours in `ProgressReward`.
"""

import argparse
from typing import Any

import gymnasium as gym

from headway import Client, Stream


class ProgressReward(gym.Wrapper[Any, Any, Any, Any]):
    """Replaces the reward with progress now minus progress a step ago.

    An episode's rewards add up to its last progress minus its first, so lingering near the goal earns nothing.
    `info` gains `progress`, `success_probability` and `env_reward`. `options` go to `Client.stream`.
    """

    def __init__(self, env: gym.Env[Any, Any], client: Client, task: str, **options: Any) -> None:
        if env.render_mode != "rgb_array":
            raise ValueError("Make the environment with render_mode='rgb_array'.")
        super().__init__(env)
        self._client, self._task, self._options = client, task, options
        self._stream: Stream | None = None
        self._progress = 0.0

    def _score(self) -> dict[str, Any]:
        if self._stream is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        frame: Any = self.env.render()
        score = self._stream.push(frame)
        self._progress = score.progress
        return {"progress": score.progress, "success_probability": score.success}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if self._stream:
            self._stream.close()
        self._stream = self._client.stream(self._task, **self._options)  # Progress is relative to an episode's start.
        return observation, info | self._score()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        before = self._progress
        info = info | self._score() | {"env_reward": reward}
        return observation, self._progress - before, terminated, truncated, info

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        super().close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("env", help="an environment's id, or MODULE:ID to import the module that registers it")
    parser.add_argument("--task", required=True)
    parser.add_argument("--url", help="default: $HEADWAY_URL, or http://localhost:8000")
    parser.add_argument("--model")
    parser.add_argument("--episodes", type=int, default=2)
    args = parser.parse_args()

    with (
        Client(args.url) as client,
        ProgressReward(gym.make(args.env, render_mode="rgb_array"), client, args.task, model=args.model) as env,
    ):
        for episode in range(args.episodes):
            _, info = env.reset(seed=episode)
            first, total, done = info["progress"], 0.0, False
            while not done:
                _, reward, terminated, truncated, info = env.step(env.action_space.sample())
                total, done = total + float(reward), terminated or truncated
            print(f"episode {episode}: progress {first:.4f} to {info['progress']:.4f}, return {total:+.4f}")


if __name__ == "__main__":
    main()
