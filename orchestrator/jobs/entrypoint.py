"""A sweep's driver on a head node: `python -m orchestrator.jobs.entrypoint RUN_ID JOB_ID`."""

import logging
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from rich.console import Console

from chainsets.errors import InputError
from orchestrator.jobs.events import RESULTS_DIRECTORY, SPEC_FILE, ExitReason, JobEventLog
from orchestrator.jobs.job_directory import CHUNKS_DIRECTORY, HEAD_DIRECTORY, RUNS_DIRECTORY
from orchestrator.jobs.payload import deserialize_spec
from orchestrator.results.manifest import DrawnSample
from orchestrator.results.store import ResultStore, TrialHistory
from orchestrator.sweep.extras import check_extras
from orchestrator.tuning.progress import print_message
from orchestrator.tuning.runner import run_trials


class _HeadResultStore(ResultStore):
    """A store that also has the histories of the client's trials, and publishes drawn samples."""

    publish_sample: Callable[[DrawnSample], None]

    def __init__(self, path: Path, completed_histories: Mapping[str, TrialHistory]) -> None:
        super().__init__(path)
        self._completed_histories = completed_histories

    def read_history(self, trial_id: str, *, include_pruned: bool) -> TrialHistory | None:
        history = self._completed_histories.get(trial_id)
        return history or super().read_history(trial_id, include_pruned=include_pruned)

    def write_sample(self, sample: DrawnSample) -> None:
        super().write_sample(sample)
        self.publish_sample(sample)


class _EventHandler(logging.Handler):
    """Forwards log records to the client through the event log."""

    def __init__(self, event_log: JobEventLog) -> None:
        super().__init__()
        self._event_log = event_log

    def emit(self, record: logging.LogRecord) -> None:
        self._event_log.append_event(text=self.format(record), log_level=record.levelno)


def run_job(run_id: str, job_id: str) -> ExitReason:
    """Train the job's trials into the run's directory on this head, and write its event log."""
    head_directory = Path(HEAD_DIRECTORY).expanduser()
    directory = head_directory / RUNS_DIRECTORY / run_id / job_id
    spec = deserialize_spec((directory / SPEC_FILE).read_bytes(), head_directory / CHUNKS_DIRECTORY)
    store = _HeadResultStore(directory.with_name(RESULTS_DIRECTORY), spec.completed_histories)
    event_log = JobEventLog(directory, store)
    store.publish_sample = lambda sample: event_log.append_event(sample=sample)
    # An earlier job of this run may have drawn samples that the client has not fetched.
    for sample in store.read_samples():
        store.publish_sample(sample)
    plan = store.restore_samples(spec.plan)
    fetched_ids = {trial.id for trial in spec.plan.trials} - {trial.id for trial in spec.trials}
    trial_ids = {trial.id for trial in plan.trials} - fetched_ids
    os.environ.setdefault("WANDB_DIR", str(Path.home()))  # Offline runs must outlive `directory`.
    logging.getLogger("orchestrator").addHandler(_EventHandler(event_log))
    console = Console(file=event_log, force_terminal=False)
    exit_reason: ExitReason = "done"
    message = ""
    with store.acquire_lock():
        pending = [trial for trial in store.get_pending_trials(plan) if trial.id in trial_ids]
        if finished_ids := trial_ids - {trial.id for trial in pending}:
            print_message(console, f"{len(finished_ids)} trials already finished on the cluster")
            event_log.publish_trials(finished_ids)
        try:
            if pending:
                check_extras(plan, "the cluster's head")
                address = os.environ["RAY_ADDRESS"]
                run_trials(plan, pending, store, address, console, event_log.publish_progress)
        except InputError as error:
            exit_reason, message = "refused", str(error)
        except KeyboardInterrupt:
            exit_reason = "stopped"
        except OSError as error:
            exit_reason, message = "failed", f"on the head, {error.filename}: {error.strerror}"
        # The directory is deleted after this job, so also publish the trials of earlier jobs.
        stored_ids = {path.name for path in store.path.glob("trials/" + "?" * 16)}
        stored_ids |= {trial.id for sample in store.read_samples() for trial in sample.trials}
        event_log.publish_trials(trial_ids | stored_ids)
        event_log.append_event(ending=exit_reason, text=message)
    return exit_reason


if __name__ == "__main__":
    sys.exit(run_job(*sys.argv[1:]) != "done")
