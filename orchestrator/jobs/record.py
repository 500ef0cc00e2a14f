"""The file in a results directory that records a job submitted to a cluster."""

import re
import secrets
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, Field, ValidationError

from chainsets.common.filesystem import write_atomically
from chainsets.errors import InputError
from orchestrator.sweep.plan import Plan

REATTACH_HINT = "run the sweep again to reattach, or end the job with `stop_sweep`"

_RECORD_FILE = ".job.json"
_Identifier = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9-]*$")]


class JobDetached(KeyboardInterrupt):
    """An interrupt stopped the monitoring of a job, which is still running."""


class JobRecord(BaseModel):
    """A job, from just before its submission until all of its results have been fetched."""

    option: str
    """The argument that selects the job's cluster, as messages quote it."""
    run: _Identifier
    """The run's directory on the head. Random, so that a deleted trial is never fetched again."""
    job: _Identifier
    """The Ray submission id."""
    sweep: str
    """The `compute_plan_digest` of the job's plan."""

    @property
    def description(self) -> str:
        """The job and its cluster, for messages."""
        return f"job {self.job} (submitted with {self.option})"

    @property
    def detach_message(self) -> str:
        """The warning for when the directory's trials are run elsewhere instead."""
        return f"note: {self.description} is no longer monitored"

    @classmethod
    def create(cls, plan: Plan, option: str, previous: JobRecord | None) -> Self:
        """Return the record of a new job, which reuses the results that `previous` left."""
        name = re.sub(r"[^A-Za-z0-9]+", "-", plan.name)[:40]
        run_id = previous.run if previous else secrets.token_hex(8)
        job_id = f"torsweep-{name}-{secrets.token_hex(3)}"
        return cls(option=option, run=run_id, job=job_id, sweep=compute_plan_digest(plan))

    @classmethod
    def read(cls, directory: Path) -> Self | None:
        """Return the record in a results directory, or None if there is none."""
        file = directory / _RECORD_FILE
        try:
            return cls.model_validate_json(file.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError as error:
            raise InputError(f"{file}: damaged; delete it and run again") from error

    def write(self, directory: Path) -> None:
        """Replace the record in a results directory."""
        with write_atomically(directory / _RECORD_FILE) as temporary_path:
            temporary_path.write_text(self.model_dump_json())

    @staticmethod
    def delete(directory: Path) -> None:
        """Delete the record in a results directory, if there is one."""
        (directory / _RECORD_FILE).unlink(missing_ok=True)


def compute_plan_digest(plan: Plan) -> str:
    """Hash a plan's trial ids and execution. A run reattaches only to a job with its digest."""
    # The trials of a search change while the job draws them.
    trial_ids = [trial.id for trial in plan.trials if not trial.is_searched]
    sample_ids = [name for search in plan.searches for name in search.sample_ids]
    identity = sorted(trial_ids + sample_ids), plan.execution
    return sha256(repr(identity).encode()).hexdigest()[:16]
