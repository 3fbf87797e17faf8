"""GET /model_info and /gpu_status. A CPU counts as one GPU."""

import math
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from headway.engine.served import Served
from headway.engine.service import Engine
from headway.errors import RequestError
from headway.models.families.robometer import Robometer
from headway.server.access import guarded_router
from headway.server.authors import wire
from headway.server.problems import documented
from headway.server.state import Shared

router = guarded_router()


def robometer(engine: Engine, name: str | None) -> Served:
    """The model of that name, or the first Robometer."""
    for served in engine.models.values() if name is None else [engine.served(name)]:
        if issubclass(served.kind, Robometer):
            return served
    found = "none is served here" if name is None else f"'{name}' is not one"
    raise RequestError(f"This route needs a robometer model, and {found}. /models lists them.", "not_supported")


@router.get("/model_info", responses=documented(404, 422, 503))
async def model_info(state: Shared, model: str | None = None) -> wire.ModelDescription:
    """The checkpoint's training settings and size."""
    served = robometer(state.engine, model)
    served.require_ready()
    family, source, sizes = served.family, served.spec.source, Counter[str]()
    assert isinstance(family, Robometer)
    for name, weight in served.model.weights.items():
        sizes[name.partition(".")[0]] += math.prod(weight.shape)
    return wire.ModelDescription(
        model_path=source.name if isinstance(source, Path) else source,
        num_gpus=1,
        experiment_config=family.layout.settings,
        model_architecture=wire.Architecture(
            model_class=type(family).__name__,
            model_module=type(family).__module__,
            total_parameters=sizes.total(),
            frozen_parameters=sizes.total(),
            architecture_summary=[
                wire.Component(name=name, type=type(module).__name__, parameters=sizes[name])
                for name, module in family.skeleton.named_children()
            ],
        ),
    )


@router.get("/gpu_status")
async def gpu_status(state: Shared) -> wire.GpuStatus:
    """The devices in use, numbered in the order of models.yaml, and what each has served."""
    models, stats = state.engine.models.values(), {}
    for number, device in enumerate(dict.fromkeys(served.device for served in models)):
        states = [served.health().state for served in models if served.device == device]
        worst = min(states, key=("failed", "loading", "ready").index)
        stats[str(number)] = wire.DeviceStats(**asdict(state.metrics.usage[device]), status=worst)
    ready = sum(device.status == "ready" for device in stats.values())
    return wire.GpuStatus(
        total_gpus=len(stats),
        available_gpus=ready,
        max_workers=state.settings.max_requests,
        gpu_stats=stats,
        pool_size=ready,
    )
