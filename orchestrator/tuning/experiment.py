"""The Tune experiment of a run, with its searcher and scheduler."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from orchestrator.cluster import ray_compat
from orchestrator.cluster.local import override_environment
from orchestrator.tuning.asha import AshaPruner
from orchestrator.tuning.gpu_pool import GpuPool
from orchestrator.tuning.trial_queue import MAX_PENDING_TRIALS, TrialQueue
from trainables.steps import TrainableConfig
from trainables.trainable import STEP_RESULT_KEY, SweepTrainable

_TUNE_VARIABLES = {
    # Runs resume from the results directory, so Tune's logs and snapshots would only cost time.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    # The queue limits pending trials, and `CapacityCallback` warns when none can start.
    "TUNE_MAX_PENDING_TRIALS_PG": str(2 * MAX_PENDING_TRIALS),
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000000",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S_AUTOSCALER": "1000000000",
}


def create_trainable_class(
    table: pa.Table, embeddings: Mapping[str, list[Any]], run_config: TrainableConfig
) -> Any:
    """Put `table` in the object store, and return a trainable class that trains on it.

    `embeddings` has an `ObjectRef` to each chunk of each further column.
    """
    return tune.with_parameters(
        SweepTrainable, table=table, embeddings=embeddings, run_config=run_config
    )


def run_experiment(
    pool: GpuPool, searcher: Searcher, scheduler: FIFOScheduler, callbacks: Sequence[tune.Callback]
) -> None:
    """Train the configurations that `searcher` suggests, until it is finished."""
    with (
        tempfile.TemporaryDirectory() as storage_path,
        override_environment(**_TUNE_VARIABLES),
        ray_compat.replace_resource_manager(pool),
    ):
        tune.run(
            pool.trainable_class,
            name="torsweep",
            search_alg=searcher,
            num_samples=-1,
            scheduler=scheduler,
            callbacks=[*callbacks, ray_compat.create_silent_progress_callback()],
            reuse_actors=True,
            raise_on_failed_trial=False,
            storage_path=storage_path,
            trial_name_creator=lambda trial: trial.config["label"],
            trial_dirname_creator=lambda trial: trial.trial_id,
            verbose=0,
        )


class QueueSearcher(Searcher):
    """Suggests the trials of a `TrialQueue`. Each attempt at one is a separate trial in Tune.

    `fill_queue` adds the trials of an adaptive search.
    """

    def __init__(self, queue: TrialQueue, fill_queue: Callable[[], None] | None = None) -> None:
        super().__init__()
        self._queue, self._fill_queue = queue, fill_queue

    def suggest(self, trial_id: str) -> Any:
        """Return the next configuration, None if no slot is free, or `FINISHED`."""
        if self._fill_queue:
            self._fill_queue()
        if self._queue.is_finished:
            return self.FINISHED
        if not (dispatched := self._queue.dequeue_trial()):
            return None
        trial, request = dispatched
        return {
            "id": trial.id,
            "label": trial.label,
            "attempt_id": trial_id,
            "settings": trial.settings.model_dump(mode="json"),
            "source_digests": dict(trial.source_digests),
            **request._asdict(),
        }

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing: a trial leaves the queue once `ResultCallback` has stored it."""

    def save(self, checkpoint_path: str) -> None:
        """Do nothing: runs resume from the results directory."""


class PruningScheduler(FIFOScheduler):
    """Stops the trials that `pruner` rejects, and pending trials whose nodes no longer exist."""

    def __init__(self, queue: TrialQueue, pruner: AshaPruner | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._queue, self._pruner = queue, pruner

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        """Return `STOP` for a trial that is pruned. Tune does not call this for final results."""
        planned, curve = self._queue[trial.config["id"]], result[STEP_RESULT_KEY].curve
        should_prune = self._pruner and curve and self._pruner.should_prune(planned, curve)
        return self.STOP if should_prune else self.CONTINUE

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Remove unschedulable and finished trials, then return the first pending one.

        Only a scheduler receives Tune's controller, so a callback cannot do this.
        """
        if unschedulable_ids := self._queue.find_unschedulable_ids():
            for trial in tune_controller.get_trials():
                if trial.status == Trial.PENDING and trial.config["id"] in unschedulable_ids:
                    tune_controller.stop_trial(trial)
                    self._queue.requeue_trial(trial.config["id"])
        ray_compat.discard_finished_trials(tune_controller)
        return super().choose_trial_to_run(tune_controller)
