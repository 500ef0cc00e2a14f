"""Connect to Ray, check the checkpoint storage, and train a plan's trials."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from rich.console import Console

from chainsets.common.progress import report_progress
from chainsets.errors import InputError
from orchestrator.cluster.capacity import ClusterCapacity, Node
from orchestrator.cluster.connection import connect_to_cluster
from orchestrator.cluster.discovery import LOCAL
from orchestrator.cluster.local import describe_token_source
from orchestrator.cluster.resources import diagnose_local_gpus
from orchestrator.results.store import ResultStore
from orchestrator.sweep.plan import Plan, PlannedTrial
from orchestrator.tuning.asha import AshaPruner
from orchestrator.tuning.dataset import RunDataset
from orchestrator.tuning.progress import (
    ProgressDisplay,
    ProgressSnapshot,
    ProgressTracker,
    print_message,
)
from trainables.checkpoints import CHECK_TIMEOUT_SECONDS, CheckpointStore

if TYPE_CHECKING:
    from ray.tune import Callback

_AWS_CREDENTIAL_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
"""Tune forwards these from the driver to its trials, so our other tasks need them too."""

logger = logging.getLogger(__name__)


def run_trials(
    plan: Plan,
    trials: Sequence[PlannedTrial],
    store: ResultStore,
    address: str,
    console: Console,
    show: Callable[[ProgressSnapshot], None] | None = None,
    callbacks: Sequence[Callback] = (),
    on_start: Callable[[], None] | None = None,
) -> None:
    """Train `trials` until each one is stored as done, pruned or failed.

    Args:
        plan: The plan that `trials` belong to.
        trials: The trials to train.
        store: The results directory, which the caller has locked.
        address: `local`, `auto` or a head's `HOST:PORT`.
        console: Receives messages, and the live display unless `show` is set.
        show: Called with a progress snapshot about once a second.
        callbacks: Further Tune callbacks. Their `trials` argument omits finished trials.
        on_start: Called once Ray is running and Tune is imported, before the first trial.
    """
    log = partial(print_message, console)
    with ExitStack() as stack:
        checkpoints = CheckpointStore(plan.execution.storage) if plan.execution.storage else None
        if checkpoints:
            stack.enter_context(checkpoints.create_marker())
        dataset = RunDataset(plan, trials, is_local=address == LOCAL)
        settings = (trial.settings for trial in trials)
        capacity, dashboard_address = stack.enter_context(
            connect_to_cluster(address, plan.device, settings, dataset.size_bytes)
        )
        dataset.check_object_stores(capacity)
        if checkpoints:
            _check_storage_access(checkpoints, capacity.nodes)
        log(f"using {capacity}")
        if address == LOCAL and plan.device == "auto" and (diagnosis := diagnose_local_gpus()):
            logger.warning("warning: %s. Training on its CPUs.", diagnosis)
        if show is None and dashboard_address:
            log(f"dashboard: http://{dashboard_address} (token: {describe_token_source()})")
        with _report_embedding_progress(show) as report:
            embeddings = dataset.put_embeddings(capacity, _get_credentials(), log, report)
        if show is None:
            show = stack.enter_context(ProgressDisplay(console)).show
        for trial in trials:
            store.clear_failure(trial.id)
        progress = ProgressTracker(trials, console, show)
        callbacks = _create_tracking_callbacks(plan, store, callbacks, stack)
        _run_tune(
            plan, embeddings, trials, store, capacity, progress, checkpoints, callbacks, on_start
        )
        progress.publish_snapshot()


def _create_tracking_callbacks(
    plan: Plan, store: ResultStore, user_callbacks: Sequence[Callback], stack: ExitStack
) -> list[Callback]:
    """Return the callbacks that only observe results. `stack` waits for their last requests."""
    from orchestrator.tracking.guard import GuardedCallback
    from orchestrator.tracking.trackers import open_tracker

    callbacks: list[Callback] = []
    if store.has_manifest:  # A job's client writes the event files, from the trials it fetches.
        from orchestrator.tracking.tensorboard import TensorBoardCallback

        callbacks.append(TensorBoardCallback(store))
    for name in plan.tracking:
        callbacks += stack.enter_context(open_tracker(name, plan.name, store.path))
    return [GuardedCallback(callback) for callback in [*callbacks, *user_callbacks]]


def _run_tune(
    plan: Plan,
    embeddings: Mapping[str, list[Any]],
    trials: Sequence[PlannedTrial],
    store: ResultStore,
    capacity: ClusterCapacity,
    progress: ProgressTracker,
    checkpoints: CheckpointStore | None,
    extra_callbacks: Sequence[Callback],
    on_start: Callable[[], None] | None,
) -> None:
    # These import Ray, which must happen after a local Ray's environment variables are set.
    from orchestrator.cluster.key_value import KeyValueStore
    from orchestrator.tuning.callbacks import CapacityCallback, ProgressCallback, ResultCallback
    from orchestrator.tuning.experiment import (
        PruningScheduler,
        QueueSearcher,
        create_trainable_class,
        run_experiment,
    )
    from orchestrator.tuning.gpu_pool import GpuPool
    from orchestrator.tuning.trial_queue import TrialQueue
    from trainables.steps import TrainableConfig

    pruner = _restore_pruner(plan, store) if plan.uses_pruning else None
    drawn_trials = [trial for trial in trials if not trial.undrawn_sample_id]
    # ASHA rarely prunes its first trials, so they should not be the longest.
    queue = TrialQueue(drawn_trials, capacity, longest_first=pruner is None)
    record_score = fill_queue = None
    if len(drawn_trials) < len(trials):
        from orchestrator.tuning.adaptive import AdaptiveSearch

        search = AdaptiveSearch(plan, trials, store, queue, progress)
        record_score, fill_queue = search.record_score, search.fill_queue
    progress_reports = KeyValueStore()
    run_config = TrainableConfig(
        checkpoints=checkpoints,
        checkpoint_seconds=plan.execution.checkpoint_seconds,
        rungs=pruner.rungs if pruner else (),
        publish_progress=progress_reports.set_value,
    )
    pool = GpuPool(
        queue, create_trainable_class(plan.table.combine_chunks(), embeddings, run_config)
    )
    callbacks = [
        ResultCallback(queue, pool, store, progress, checkpoints, pruner, record_score),
        CapacityCallback(queue, pool, progress),
        ProgressCallback(progress, store, progress_reports),
        *extra_callbacks,
    ]
    searcher, scheduler = QueueSearcher(queue, fill_queue), PruningScheduler(queue, pruner)
    if on_start:
        on_start()
    run_experiment(pool, searcher, scheduler, callbacks)


def _restore_pruner(plan: Plan, store: ResultStore) -> AshaPruner:
    pruner = AshaPruner(plan.execution.grace_epochs)
    for trial in plan.trials:
        if history := store.read_history(trial.id, include_pruned=True):
            pruner.record_curve(trial, history.curve)
    return pruner


def _report_embedding_progress(
    show: Callable[[ProgressSnapshot], None] | None,
) -> AbstractContextManager[Callable[[int, int], None]]:
    """Return a context with a callback that prints to stderr or, in a job, calls `show`."""
    title = "Embedding residues"
    if show is None:
        return report_progress(title)
    return nullcontext(
        lambda done, total: show(ProgressSnapshot(f"{title}: {done} of {total}", [], ()))
    )


def _get_credentials() -> dict[str, str]:
    return {key: os.environ[key] for key in _AWS_CREDENTIAL_VARIABLES if key in os.environ}


def _check_storage_access(checkpoints: CheckpointStore, nodes: Sequence[Node]) -> None:
    """Raise `InputError` if a live node cannot use the storage. Each new worker checks again."""
    import ray

    credentials = _get_credentials()
    task = ray.remote(num_cpus=0, runtime_env={"env_vars": credentials})(CheckpointStore.check)
    futures = [
        task.options(label_selector={"ray.io/node-id": node.id}).remote(checkpoints)
        for node in nodes
        if node.cpus
    ]
    ready, pending = ray.wait(futures, num_returns=len(futures), timeout=CHECK_TIMEOUT_SECONDS + 5)
    for future in pending:
        ray.cancel(future, force=True)
    for future in ready:
        try:
            ray.get(future)
        except ray.exceptions.RayError as error:
            # A lost node, or one that is slow to start a worker, is not a storage error.
            if isinstance(cause := getattr(error, "cause", None), InputError):
                raise cause from None
