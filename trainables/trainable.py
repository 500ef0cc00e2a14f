"""A trial as a Tune trainable. It imports torch lazily, so the driver never does."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import pyarrow as pa
import ray
from ray.tune import PlacementGroupFactory, Trainable

from trainables.steps import StepFailure, StepRunner, TrainableConfig, TrialAttempt

STEP_RESULT_KEY = "step_result"


class SweepTrainable(Trainable):
    """Trains `config["settings"]` on the table in the object store.

    On a CPU it is an actor that Tune reuses. On a GPU it is one of the objects in a `GpuWorker`.
    """

    _runner: ClassVar[StepRunner | None] = None
    """The runner of this process, which serves one run."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> PlacementGroupFactory:
        if config["group_size"]:
            return PlacementGroupFactory([{"GPU": 1 / config["group_size"]}])
        selector = [{"ray.io/node-id": config["node_id"]}] if config["node_id"] else None
        return PlacementGroupFactory([{"CPU": 1}], bundle_label_selector=selector)

    def setup(  # type: ignore[override]
        self,
        config: dict[str, Any],
        table: pa.Table,
        embeddings: Mapping[str, list[Any]],
        run_config: TrainableConfig,
    ) -> None:
        for name, chunks in () if self._runner else embeddings.items():
            table = table.append_column(name, pa.chunked_array(ray.get(chunks)))
        has_gpu = bool(config["group_size"])
        self._step_runner = self._runner or StepRunner(table, run_config, has_gpu=has_gpu)
        SweepTrainable._runner = self._step_runner
        self._attempt = TrialAttempt(config, run_config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._attempt = TrialAttempt(new_config, self._attempt.run_config)
        return True

    def cleanup(self) -> None:
        self._step_runner.discard_attempt(self._attempt)

    def step(self) -> dict[str, Any]:
        step = self._step_runner.run_step(self._attempt)
        if isinstance(step, StepFailure):
            if step.kind == "worker":
                raise RuntimeError(step.cause)  # The process must be replaced.
            return {STEP_RESULT_KEY: step, "done": True}
        if is_done := step.result is not None:
            step = replace(step, result=ray.put(step.result))
        return {STEP_RESULT_KEY: step, "done": is_done, **step.new_epochs[-1]}


class GpuWorker:
    """A threaded actor that owns one GPU, and holds a trainable for each trial on it."""

    def __init__(self, trainable_class: type[Trainable]) -> None:
        self._trainable_class, self._lock = trainable_class, threading.Lock()
        self._trainables: dict[int, Trainable] = {}

    def get_node_id(self) -> str:
        """Return the id of the worker's node."""
        return ray.get_runtime_context().get_node_id()

    def create_trainable(self, key: int, arguments: dict[str, Any]) -> None:
        """Construct a trainable from Tune's keyword `arguments`."""
        with self._lock:  # The first one creates the `StepRunner`.
            self._trainables[key] = self._trainable_class(**arguments)

    def call_trainable(self, key: int, method: str, arguments: dict[str, Any]) -> Any:
        """Call a method of a trainable, unless it has been stopped."""
        if method == "stop":
            trainable = self._trainables.pop(key, None)
        else:
            trainable = self._trainables.get(key)
        return getattr(trainable, method)(**arguments) if trainable else None
