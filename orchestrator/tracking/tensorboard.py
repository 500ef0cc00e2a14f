"""The Tune callback that writes TensorBoard's event files while trials train."""

import time
from pathlib import Path
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.logger import LoggerCallback

from orchestrator.results.store import ResultStore
from orchestrator.results.tensorboard import append_epochs, create_event_file


class TensorBoardCallback(LoggerCallback):
    """Appends every epoch to its trial's event file."""

    def __init__(self, store: ResultStore) -> None:
        self._store = store
        self._paths: dict[str, Path] = {}

    def log_trial_result(self, iteration: int, trial: Trial, result: dict[str, Any]) -> None:
        if trial.trial_id not in self._paths:
            identity = (trial.config[key] for key in ("id", "label", "settings"))
            self._paths[trial.trial_id] = create_event_file(self._store, *identity)
        append_epochs(self._paths[trial.trial_id], result["new_epochs"], time.time())

    def log_trial_end(self, trial: Trial, failed: bool = False) -> None:
        self._paths.pop(trial.trial_id, None)
