"""Map a function over shards from a machine that is not a node. Each map is one Ray job.

On the head, the job is `python -m orchestrator.jobs.shards RUN_ID MAX_WORKERS`.
"""

import os
import pickle
import secrets
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from chainsets.common.filesystem import write_atomically
from chainsets.errors import InputError
from orchestrator.cluster.discovery import JobTarget
from orchestrator.cluster.executor import connect_executor
from orchestrator.jobs.client import JobClient, connect_to_dashboard
from orchestrator.jobs.job_directory import HEAD_DIRECTORY, LOG_LINK_NAME, RUNS_DIRECTORY
from orchestrator.jobs.payload import CHUNK_BYTES, pack_code
from orchestrator.jobs.submission import (
    COMMAND_PREFIX,
    check_head,
    delete_run_directory,
    split_into_batches,
    upload_files,
)

_POLL_SECONDS = 0.3
_BATCH_SECONDS = 1.0
"""The results of this interval are published as one file."""


@dataclass(frozen=True)
class JobExecutor:
    """An `Executor` that uploads each map to the head of `target`, and polls for its results."""

    target: JobTarget
    max_workers: int | None
    requires_upload = True

    def map[Shared, Shard, Result](
        self, function: Callable[[Shared, Shard], Result], shared: Shared, shards: Sequence[Shard]
    ) -> Iterator[Result]:
        """Yield `function(shared, shard)` for each shard in order."""
        run_id, code, name = f"shards-{secrets.token_hex(6)}", pack_code([]), self.target.name
        content = pickle.dumps((function, shared, shards), protocol=5)
        files = {
            f"{RUNS_DIRECTORY}/{run_id}/input-{start:016}": content[start : start + CHUNK_BYTES]
            for start in range(0, len(content), CHUNK_BYTES)
        }
        with connect_to_dashboard(self.target) as client:
            try:
                for index, batch in enumerate(split_into_batches(files)):
                    check_head(upload_files(client, f"{run_id}-{index}", code, batch, name), name)
                command = f"{COMMAND_PREFIX}.shards {run_id} {self.max_workers or 0}"
                client.submit_job(run_id, command, {"py_modules": [client.upload_package(code)]})
                yield from _fetch_results(client, run_id, len(shards))
            except ConnectionError as error:
                raise ConnectionError(f"{name}: {error}; run the command again") from error
            finally:
                with suppress(ConnectionError):
                    client.stop_job(run_id)
                delete_run_directory(client, run_id, run_id)


def _fetch_results(client: JobClient, run_id: str, shard_count: int) -> Iterator[Any]:
    batch_index = 0
    while shard_count:
        if not (job := client.get_job(run_id)):
            raise OSError(f"job {run_id} failed: Ray was restarted")
        path = f"{LOG_LINK_NAME}/{RUNS_DIRECTORY}/{run_id}/output-{batch_index}"
        if content := client.read_file(job, path):
            if isinstance(batch := pickle.loads(content), InputError):
                raise batch
            batch_index, shard_count = batch_index + 1, shard_count - len(batch)
            yield from batch
        elif job.is_active:
            time.sleep(_POLL_SECONDS)
        else:
            raise OSError(f"job {run_id} failed: {job.status_message}")


def run_shard_job(run_id: str, max_workers: int) -> None:
    """Run an uploaded map, and write its results, or its `InputError`, to numbered files."""
    directory = Path(HEAD_DIRECTORY).expanduser() / RUNS_DIRECTORY / run_id
    inputs = sorted(directory.glob("input-*"))
    function, shared, shards = pickle.loads(b"".join(map(Path.read_bytes, inputs)))
    batch_indices = count()

    def publish_batch(batch: list[Any] | InputError) -> None:
        with write_atomically(directory / f"output-{next(batch_indices)}") as path:
            path.write_bytes(pickle.dumps(batch, protocol=5))

    try:
        with connect_executor(os.environ["RAY_ADDRESS"], max_workers) as executor:
            batch, batch_time = [], time.monotonic()
            for done_count, result in enumerate(executor.map(function, shared, shards), 1):
                batch.append(result)
                if done_count == len(shards) or time.monotonic() - batch_time >= _BATCH_SECONDS:
                    publish_batch(batch)
                    batch, batch_time = [], time.monotonic()
    except InputError as error:
        publish_batch(error)


if __name__ == "__main__":
    run_shard_job(sys.argv[1], int(sys.argv[2]))
