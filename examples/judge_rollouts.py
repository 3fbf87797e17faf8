"""Judge a folder of evaluation rollouts: rank them, and set aside those that a person should watch.

    python examples/judge_rollouts.py rollouts/ --task "open the drawer"

No threshold suits every task. Watch a few rollouts on each side of yours before you trust it.
"""

import argparse
import asyncio
from pathlib import Path

from headway import AsyncClient, HeadwayError, Progress, RequestError

IN_FLIGHT = 8  # The server batches requests that arrive together.


async def score_all(client: AsyncClient, videos: list[Path], task: str, model: str | None) -> dict[Path, Progress]:
    slots, results = asyncio.Semaphore(IN_FLIGHT), {}

    async def score(video: Path) -> None:
        async with slots:
            try:
                results[video] = await client.progress(video, task, model=model)
            except RequestError as error:  # One bad file must not lose the others, or count as a failed rollout.
                print(f"skipped {video.name}: {error}")

    await asyncio.gather(*map(score, videos))
    return results


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--task", required=True)
    parser.add_argument("--url", help="default: $HEADWAY_URL, or http://localhost:8000")
    parser.add_argument("--model")
    parser.add_argument("--passes", type=float, default=0.8, help="final progress from which a rollout passes")
    parser.add_argument("--fails", type=float, default=0.5, help="final progress under which it fails")
    args = parser.parse_args()
    videos = sorted(args.folder.glob("*.mp4"))
    if not videos:
        parser.error(f"{args.folder} holds no .mp4 files")

    try:
        async with AsyncClient(args.url) as client:
            results = await score_all(client, videos, args.task, args.model)
    except HeadwayError as error:
        raise SystemExit(f"Error: {error}") from None

    verdicts = []
    for video, result in sorted(results.items(), key=lambda item: -item[1].progress[-1]):
        final = result.progress[-1]
        verdicts.append("pass" if final >= args.passes else "fail" if final < args.fails else "review")
        print(f"{verdicts[-1]:6}  final {final:.3f}  peak {result.progress.max():.3f}  {video.name}")
    print(", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in ("pass", "review", "fail")))
    raise SystemExit(len(results) < len(videos))


if __name__ == "__main__":
    asyncio.run(main())
