"""The files through which a job reports to its monitor: an event log and a progress snapshot."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from orchestrator.results.manifest import DrawnSample
from orchestrator.results.store import ResultStore
from orchestrator.tuning.progress import ProgressSnapshot, TrialProgress

SPEC_FILE = "spec.pickle"
EVENT_LOG_FILE = "journal.jsonl"
PROGRESS_FILE = "view.json"
RESULTS_DIRECTORY = "results"

ExitReason = Literal["done", "refused", "stopped", "failed"]
_TrialFile = Annotated[str, Field(pattern=r"^[a-z]+/[0-9a-f]{16}(\.[a-z]+|/[a-z]+\.[a-z]+)$")]


class JobEvent(BaseModel):
    """One line of the event log: a message, a sample, a completed trial, or the job's exit."""

    number: int
    text: str = ""
    log_level: int | None = None
    """The level of a `logging` record; None for progress output."""
    sample: DrawnSample | None = None
    trial: str = ""
    files: dict[_TrialFile, int] = {}
    """The size of each of the trial's files, by path within a results directory."""
    ending: ExitReason | None = None


class JobProgress(BaseModel):
    """The contents of `PROGRESS_FILE`."""

    headline: str
    running: list[TrialProgress]


class JobEventLog(io.StringIO):
    """Writes a job's events and progress. As a text stream, it turns each write into an event."""

    def __init__(self, directory: Path, store: ResultStore) -> None:
        super().__init__()
        self._directory = directory
        self._store = store
        self._event_count = self._completed_count = 0
        self._published_ids: set[str] = set()

    def write(self, text: str) -> int:
        if text:
            print(text, end="")  # Ray's dashboard shows the job's stdout.
            self.append_event(text=text.removesuffix("\n"))
        return len(text)

    def publish_progress(self, snapshot: ProgressSnapshot) -> None:
        """Publish the trials completed since the last snapshot, and replace `PROGRESS_FILE`."""
        self.publish_trials(snapshot.finished_ids[self._completed_count :])
        self._completed_count = len(snapshot.finished_ids)
        progress = JobProgress(headline=snapshot.headline, running=snapshot.running)
        temporary_path = self._directory / f"{PROGRESS_FILE}.part"
        temporary_path.write_text(progress.model_dump_json())
        temporary_path.replace(self._directory / PROGRESS_FILE)

    def publish_trials(self, trial_ids: Iterable[str]) -> None:
        """Append one event for each of these trials that has files and is not yet published."""
        for trial_id in trial_ids:
            if trial_id not in self._published_ids and (files := self._get_file_sizes(trial_id)):
                self._published_ids.add(trial_id)
                self.append_event(trial=trial_id, files=files)

    def append_event(self, **fields: Any) -> None:
        """Append a `JobEvent` with these fields and the next sequence number."""
        event = JobEvent(number=self._event_count, **fields)
        with (self._directory / EVENT_LOG_FILE).open("a", encoding="utf-8") as file:
            file.write(event.model_dump_json(exclude_defaults=True) + "\n")
        self._event_count += 1

    def _get_file_sizes(self, trial_id: str) -> dict[str, int]:
        paths = self._store.list_trial_files(trial_id)
        return {str(path.relative_to(self._store.path)): path.stat().st_size for path in paths}
