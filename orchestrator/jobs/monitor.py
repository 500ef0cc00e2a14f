"""Monitor a job from the client: show its progress, fetch its trials, and reconnect or stop it."""

import logging
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial

from rich.console import Console

from chainsets.common.filesystem import write_atomically
from chainsets.common.parallel import map_in_threads
from chainsets.errors import InputError
from orchestrator.cluster.discovery import JobTarget
from orchestrator.jobs.client import JobClient, JobInfo, connect_to_dashboard, open_job_client
from orchestrator.jobs.events import (
    EVENT_LOG_FILE,
    PROGRESS_FILE,
    RESULTS_DIRECTORY,
    JobEvent,
    JobProgress,
)
from orchestrator.jobs.job_directory import LOG_LINK_NAME, RUNS_DIRECTORY
from orchestrator.jobs.record import REATTACH_HINT, JobDetached, JobRecord
from orchestrator.jobs.submission import delete_run_directory
from orchestrator.results.store import ResultStore
from orchestrator.results.tensorboard import update_event_files
from orchestrator.tuning.progress import ProgressDisplay, ProgressSnapshot, print_message

logger = logging.getLogger(__name__)

RECONNECT_TIMEOUT_SECONDS = 60.0
"""Measured on the monotonic clock, which excludes the time that the machine is suspended."""

_MAX_FAILURES_WITHOUT_PROGRESS = 3
_POLL_SECONDS = 1.0
_TAIL_EVENT_COUNT = 200
_DOWNLOAD_THREAD_COUNT = 8


def wait_for_job(
    record: JobRecord, store: ResultStore, target: JobTarget, client: JobClient, console: Console
) -> None:
    """Monitor a job until it ends, and raise what a local driver would have raised."""
    logger.warning("job %s keeps running if this process exits; %s", record.job, REATTACH_HINT)
    monitor = JobMonitor(record, store, target, client, console)
    try:
        job = monitor.run()
    except KeyboardInterrupt as interrupt:
        raise JobDetached from interrupt
    event = monitor.exit_event
    exit_reason, message = (event.ending, event.text) if event else (None, "")
    if exit_reason == "refused":
        raise InputError(message)
    if exit_reason == "stopped" or (not exit_reason and job and job.status == "STOPPED"):
        raise KeyboardInterrupt
    if exit_reason != "done":
        cause = job.status_message if job else "Ray was restarted"
        raise OSError(f"job {record.job} failed: {message or cause}")


def stop_job(record: JobRecord, store: ResultStore, target: JobTarget, console: Console) -> None:
    """Stop a job, and fetch the trials that it finished."""
    with connect_to_dashboard(target) as client, ExitStack() as stack:
        if not client.get_job(record.job):
            logger.warning("%s has no %s", target.name, record.description)
            return
        print_message(console, f"stopping job {record.job} on {target.name}")
        client.stop_job(record.job)
        try:
            stack.enter_context(store.acquire_lock())
        except InputError:
            return  # Another process is monitoring the job, and fetches its trials.
        JobMonitor(record, store, target, client, Console(quiet=True)).run()


class JobMonitor:
    """Replays a job's event log, and resumes at the same event after a lost connection."""

    def __init__(
        self,
        record: JobRecord,
        store: ResultStore,
        target: JobTarget,
        client: JobClient,
        console: Console,
    ) -> None:
        self._record, self._store, self._target = record, store, target
        self._client, self._console = client, console
        self._run_path = f"{LOG_LINK_NAME}/{RUNS_DIRECTORY}/{record.run}"
        self._next_event_number = self._poll_count = 0
        self.exit_event: JobEvent | None = None
        """The last event, once it has been read. A killed driver writes none."""

    def run(self) -> JobInfo | None:
        """Return the ended job once its trials are fetched, or None if the cluster lost it."""
        failures_by_poll = Counter[int]()
        with ExitStack() as connection:
            while True:
                try:
                    job = self._poll_until_exit()
                    break
                except ConnectionError as error:
                    failures_by_poll[self._poll_count] += 1
                    if failures_by_poll[self._poll_count] == _MAX_FAILURES_WITHOUT_PROGRESS:
                        message = f"{self._target.name}: {error}; {REATTACH_HINT}"
                        raise ConnectionError(message) from error
                    logger.warning("connection lost: %s; reconnecting", error)
                    connection.close()
                    self._client = self._reconnect(connection, error)
            if self.exit_event:
                JobRecord.delete(self._store.path)
                delete_run_directory(self._client, self._record.job, self._record.run)
        return job

    def _reconnect(self, connection: ExitStack, cause: ConnectionError) -> JobClient:
        deadline = time.monotonic() + RECONNECT_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            time.sleep(RECONNECT_TIMEOUT_SECONDS / 20)
            with suppress(ConnectionError):
                return connection.enter_context(open_job_client(self._target))
        message = f"lost the connection to {self._target.name}; if it is up, {REATTACH_HINT}"
        raise ConnectionError(message) from cause

    def _poll_until_exit(self) -> JobInfo | None:
        client = self._client
        print_message(self._console, f"dashboard: {client.url} (token: `ray get-auth-token`)")
        with ProgressDisplay(self._console) as display:
            while job := client.get_job(self._record.job):
                self._fetch_new_events(job)
                self._poll_count += 1
                if not job.is_active:
                    break
                if content := client.read_file(job, f"{self._run_path}/{job.id}/{PROGRESS_FILE}"):
                    progress = JobProgress.model_validate_json(content)
                    display.show(ProgressSnapshot(progress.headline, progress.running, ()))
                    epochs = {trial.id: trial.epoch for trial in progress.running}
                    self._store.write_running_epochs(epochs)
                time.sleep(_POLL_SECONDS)
        return job

    def _fetch_new_events(self, job: JobInfo) -> None:
        events = self._read_events(job, _TAIL_EVENT_COUNT)
        if events and events[0].number > self._next_event_number:
            events = self._read_events(job, -1)
        events = [event for event in events if event.number >= self._next_event_number]
        download = partial(self._download_files, job)
        for event in map_in_threads(download, events, _DOWNLOAD_THREAD_COUNT):
            self._next_event_number = event.number + 1
            if event.ending:
                self.exit_event = event
            elif event.sample:
                self._store.write_sample(event.sample)
            elif event.log_level and not self._console.quiet:
                logger.log(event.log_level, event.text)
            elif event.text:
                print_message(self._console, event.text)
        if any(event.files for event in events):
            update_event_files(self._store)

    def _read_events(self, job: JobInfo, tail_lines: int) -> list[JobEvent]:
        name = f"{self._run_path}/{job.id}/{EVENT_LOG_FILE}"
        content = self._client.read_file(job, name, tail_lines) or b""
        # The text after the last newline is an incomplete event.
        return [JobEvent.model_validate_json(line) for line in content.split(b"\n")[:-1]]

    def _download_files(self, job: JobInfo, event: JobEvent) -> JobEvent:
        if not event.files or self._store.read_record(event.trial):
            return event
        for name, size in event.files.items():
            content = self._client.read_file(job, f"{self._run_path}/{RESULTS_DIRECTORY}/{name}")
            if content is None or len(content) != size:
                raise ConnectionError(f"the download of {name} is incomplete")
            with write_atomically(self._store.path / name) as temporary_path:
                temporary_path.write_bytes(content)
        return event
