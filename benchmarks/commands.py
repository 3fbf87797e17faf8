"""`score` and `label`, each as a whole process, against what it cannot do without."""

from collections.abc import Iterator
from functools import partial

from benchmarks import inputs
from benchmarks.baselines import Transformers
from benchmarks.driver import driven
from benchmarks.forward import Workload
from benchmarks.measure import HEADWAY, Bench, Row, seconds
from benchmarks.serving import command, served
from benchmarks.synthetic.dataset import write_dataset
from benchmarks.synthetic.video import rollout


def rows(bench: Bench) -> Iterator[Row]:
    size, episodes, length = ((480, 640), 4, 600) if bench.gpu else ((96, 128), 2, 96)
    episode, run = Workload(1, length, size, "prefix"), partial(command, bench)
    with driven(bench) as driver:
        clips = bench.milliseconds(Workload(20, 10, (256, 256)).fresh, driver.score, True) / 1000
        forward = episodes * bench.milliseconds(episode.fresh, partial(driver.score, mode="prefix"), True) / 1000
        peer = Transformers(bench, driver.served.model, fastest=True)
        loop = episodes * peer.milliseconds(partial(episode.batches, driver), True) / 1000
    for at in range(20):
        rollout(bench.scratch / "rollouts" / f"{at}.mp4")
    score = partial(run, "score", "rollouts", "--task", inputs.task())
    with served(bench) as (server, start):
        remote = seconds(partial(score, "--url", server.url))
    yield Row("`score --url`, 20 clips", {HEADWAY: remote, "the forward alone": clips}, "s")
    yield Row("`score`, 20 clips", {HEADWAY: seconds(score), "start-up and the forward": start + clips}, "s")
    dataset = write_dataset(bench.scratch / "dataset", episodes, length, size)
    values = {"start-up and the forward": start + forward, "transformers in batches of 32, the forward alone": loop}
    own = seconds(partial(run, "label", dataset, "--output", "labels.parquet"))
    name = f"`label`, {episodes} episodes of {length} frames of {size[0]}x{size[1]} AV1"
    yield Row(name, {HEADWAY: own} | values, "s", {"device busy after start-up": forward / (own - start)})
