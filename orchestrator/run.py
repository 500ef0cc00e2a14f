"""The verb `run`: plan a sweep, select a cluster, and train the pending trials."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from chainsets.errors import InputError
from orchestrator.cluster.connection import check_driver_address
from orchestrator.cluster.discovery import DriverTarget, JobTarget, resolve_cluster
from orchestrator.jobs.record import JobRecord
from orchestrator.results.prefetch import prefetch_analyses
from orchestrator.results.store import ResultStore, get_default_directory
from orchestrator.status import Status, get_plan_status, status
from orchestrator.sweep.config import read_sweep
from orchestrator.sweep.extras import check_extras
from orchestrator.sweep.plan import Plan, plan_sweep, screen_plan
from orchestrator.tuning.progress import print_message
from orchestrator.tuning.runner import run_trials
from trainables.embeddings.columns import Embeddings

if TYPE_CHECKING:
    from ray.tune import Callback

logger = logging.getLogger(__name__)


def run_sweep(
    sweep: str | Path | Mapping[str, Any],
    out: str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    cluster: str | Path | None = None,
    dry_run: bool = False,
    callbacks: Sequence["Callback"] = (),  # noqa: UP037 (inspect.signature evaluates it)
    prepare_report: bool = False,
) -> Status:
    """Train the trials of a sweep that are not yet in its results directory.

    Finished trials are kept however the run ends, and the next run retries failed ones. Progress
    is printed to stderr. Call `report` afterwards to write the report.

    Args:
        sweep: A sweep file, the name of a bundled sweep, or a dict with the keys of a sweep file,
            such as `{"name": "radii", "grid": {"radius": range(9)}}`. A dict's paths are relative
            to the working directory, and its `name` defaults to `sweep`.
        out: The results directory. Defaults to `results/NAME`.
        overrides: Values that replace the sweep's, such as `{"grid.radius": [0, 8]}`.
        address: `"local"`, `"auto"`, a Ray head's `HOST:PORT`, or its dashboard's URL. Without
            `address` or `cluster`, trials run on a cluster that is up, or else on this machine.
        cluster: The cluster file that was passed to `ray up`.
        dry_run: Validate the sweep and return its status, without training or writing results.
        callbacks: Ray Tune callbacks, whose results include `epoch`, `valid_bits` and
            `train_loss`. An exception in one is only a warning. They run in this process, so they
            cannot be used when the sweep is submitted as a cluster job.
        prepare_report: Compute and cache the report's analyses of the dataset while trials run.

    Returns:
        The state of each trial. A failed trial is listed here and raises no exception.

    Raises:
        InputError: The sweep, its dataset, `out` or the cluster is invalid.
    """
    console = Console(stderr=True)
    if any(isinstance(item, type) or not hasattr(item, "on_trial_result") for item in callbacks):
        raise InputError(f"`callbacks={callbacks!r}`: expected instances of ray.tune.Callback")
    plan = plan_sweep(sweep, overrides)
    store = ResultStore(out or get_default_directory(plan.name))
    store.check_writable(map(Path, plan.input_paths))
    plan = store.restore_samples(plan)
    if not (pending := store.get_pending_trials(plan)):
        plan = screen_plan(plan, align=not dry_run)
        if not dry_run:
            with store.acquire_lock():
                _write_plan(plan, store)
        _print_plan(plan, f"every trial is already in {store.path}", console)
        return get_plan_status(plan, store)

    Embeddings(trial.settings for trial in pending).check()
    target = resolve_cluster(address, cluster)
    if isinstance(target, DriverTarget):
        check_extras(plan)  # A job's head checks for itself.
        check_driver_address(target.address, plan.device)
        if address is None and (record := JobRecord.read(store.path)):
            raise InputError(
                f"{store.path}: its trials were submitted to a cluster; reattach with "
                f"{record.option}, or train them here with `address={target.address!r}`"
            )
    elif callbacks:
        raise InputError(
            f"`callbacks` run in this process, which is not a node of {target.name}; "
            "call run_sweep on its head, or pass `address='local'`"
        )
    # After the cheap checks: a dataset's first leakage search is slow.
    plan = screen_plan(plan, align=not dry_run)
    if dry_run:
        _print_target(plan, "would run", store, target, console)
        return get_plan_status(plan, store)
    with prefetch_analyses(store) if prepare_report else nullcontext(lambda: None) as on_start:
        if isinstance(target, DriverTarget):
            _run_as_driver(plan, store, target, console, callbacks, on_start)
        else:
            _run_as_job(plan, store, target, console, on_start)
    return get_plan_status(store.restore_samples(plan), store)


def stop_sweep(
    sweep: str | Path | Mapping[str, Any],
    out: str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    cluster: str | Path | None = None,
) -> Status:
    """Stop the cluster job that `run_sweep` submitted, and fetch its finished trials.

    Args:
        sweep: The sweep that was passed to `run_sweep`.
        out: Its results directory. Defaults to `results/NAME`.
        overrides: The overrides of that run. Only `name` has an effect.
        address: The Ray head's `HOST:PORT`, or its dashboard's URL.
        cluster: The cluster file that was passed to `ray up`.

    Raises:
        InputError: `out` has no job, or the cluster is unreachable.
    """
    from orchestrator.jobs.monitor import stop_job

    store = ResultStore(out or get_default_directory(read_sweep(sweep, overrides or {}).name))
    if not (record := JobRecord.read(store.path)):
        raise InputError(f"{store.path}: has no job on a cluster; pass the `out` of the run")
    if isinstance(target := resolve_cluster(address, cluster), DriverTarget):
        raise InputError(f"{store.path}: select its job's cluster with {record.option}")
    stop_job(record, store, target, Console(stderr=True))
    return status(store.path)


def _run_as_driver(
    plan: Plan,
    store: ResultStore,
    target: DriverTarget,
    console: Console,
    callbacks: Sequence[Callback],
    on_start: Callable[[], None],
) -> None:
    with store.acquire_lock():
        _write_plan(plan, store)
        _print_target(plan, "running", store, target, console)
        if record := JobRecord.read(store.path):
            logger.warning(record.detach_message)
            JobRecord.delete(store.path)
        if trials := store.get_pending_trials(plan):
            run_trials(
                plan, trials, store, target.address, console, callbacks=callbacks, on_start=on_start
            )


def _run_as_job(
    plan: Plan,
    store: ResultStore,
    target: JobTarget,
    console: Console,
    on_start: Callable[[], None],
) -> None:
    from orchestrator.jobs.client import connect_to_dashboard
    from orchestrator.jobs.monitor import wait_for_job
    from orchestrator.jobs.submission import find_running_job, start_job

    with connect_to_dashboard(target) as client, store.acquire_lock():
        record = find_running_job(plan, store, target, client)
        _write_plan(plan, store)
        _print_target(plan, "reattached to" if record else "running", store, target, console)
        if not record:
            record = start_job(plan, store, target, client, console)
        on_start()
        wait_for_job(record, store, target, client, console)


def _write_plan(plan: Plan, store: ResultStore) -> None:
    from orchestrator.results.tensorboard import update_event_files

    store.write_manifest(plan)
    update_event_files(store)


def _print_target(
    plan: Plan, action: str, store: ResultStore, target: DriverTarget | JobTarget, console: Console
) -> None:
    count = f"{len(store.get_pending_trials(plan))} of {len(plan.trials)} trials"
    _print_plan(plan, f"{action} {count} on {target.name}, into {store.path}", console)
    if isinstance(target, DriverTarget) and target.note:
        logger.warning("note: %s", target.note)


def _print_plan(plan: Plan, message: str, console: Console) -> None:
    print_message(console, f"{plan.name}: {message}")
    for note in plan.notes:
        logger.warning("note: %s", note)
