"""The protocol's messages. Clients send many more fields, which change no score and are ignored."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, RootModel


class BatchOptions(BaseModel):
    use_frame_steps: bool = Field(False, description="Score each step from four frames up to it: `prefix` mode.")
    model: str | None = Field(None, description="A name from models.yaml. Default: the first Robometer.")


class Part(BaseModel):
    name: str = Field(alias="__numpy_file__", max_length=200)


class Trajectory(BaseModel):
    frames: Part
    task: str | None = None


class ProgressSample(BaseModel):
    sample_type: Literal["progress"]
    trajectory: Trajectory

    @property
    def trajectories(self) -> list[Trajectory]:
        return [self.trajectory]


class PreferenceSample(BaseModel):
    sample_type: Literal["preference"]
    chosen_trajectory: Trajectory
    rejected_trajectory: Trajectory

    @property
    def trajectories(self) -> list[Trajectory]:
        """The task of the first is the one that is used."""
        return [self.chosen_trajectory, self.rejected_trajectory]


Sample = RootModel[Annotated[ProgressSample | PreferenceSample, Field(discriminator="sample_type")]]


class Preferences(BaseModel):
    predictions: list[int]
    prediction_probs: list[float]
    preference_labels: list[float] = Field(description="Always 1: the chosen trajectory is shown first.")


class Progress(BaseModel):
    progress_pred: list[list[float]]


class Success(BaseModel):
    success_probs: list[list[float]]


class BatchReply(BaseModel):
    """Lists follow the request's order within their kind. A group is null if no sample was of its kind."""

    outputs_preference: Preferences | None
    outputs_progress: Progress | None
    outputs_success: Success | None


class DeviceStats(BaseModel):
    total_requests: int
    total_processing_time: float
    last_used: float | None
    status: Literal["ready", "loading", "failed"]


class GpuStatus(BaseModel):
    total_gpus: int
    available_gpus: int
    max_workers: int
    gpu_stats: dict[str, DeviceStats]
    pool_size: int


class Component(BaseModel):
    name: str
    type: str
    parameters: int


class Architecture(BaseModel):
    model_class: str
    model_module: str
    total_parameters: int
    trainable_parameters: int = 0
    frozen_parameters: int
    trainable_percentage: float = 0.0
    architecture_summary: list[Component]


class ModelDescription(BaseModel):
    model_path: str
    num_gpus: int
    experiment_config: dict[Any, Any]
    model_architecture: Architecture
