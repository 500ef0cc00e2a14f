"""A pool of Ray actors that maps a function over shards, and survives the loss of nodes.

Actors keep a call's shared data deserialized between shards, and release their GPU when the pool
closes. Ray's task workers would do neither. Every actor imports this module, so it stays light.
"""

import heapq
import logging
import platform
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import ray

from chainsets.errors import InputError

logger = logging.getLogger(__name__)

WORKER_WARNING_SECONDS = 60.0
NO_WORKER_WARNING = (
    f"warning: no worker has been available for {WORKER_WARNING_SECONDS:.0f} s. A cloud node takes "
    "minutes to start; for refused launches, failed setups or a stopped autoscaler, see "
    "`ray status` on the head or `ray monitor FILE`."
)

_POLL_SECONDS = 1.0
_MAX_ATTEMPTS = 4
_MAX_STARTING_WORKERS = 64
_SHARDS_AHEAD_PER_WORKER = 16
"""Bounds the memory of the results that wait for an earlier, slower shard."""


class WorkerResources(NamedTuple):
    """The resources that one actor reserves."""

    num_cpus: int = 0
    num_gpus: int = 0


class _ShardWorker:
    def __init__(self) -> None:
        self._reference: Any = None
        self._function: Any = None

    def run_shard(self, references: list[Any], shard: Any) -> Any:
        """Call the function in `references`, a list so that Ray does not fetch it every time."""
        try:
            if references[0] != self._reference:
                self._function = None  # Release the previous shared data first.
                self._function, self._reference = ray.get(references[0]), references[0]
            return self._function(shard)
        except ImportError as error:
            raise InputError(f"node {platform.node()}: {error}; install torsweep on it") from error


@dataclass(eq=False)
class _Worker:
    actor: Any
    resources: WorkerResources
    startup: Any
    """An `ObjectRef` until the actor has started, then None."""
    calls: deque[tuple[int, Any]] = field(default_factory=deque)
    """The shard index and the `ObjectRef` of each unfinished call. The first one is running."""


@dataclass
class _MapState:
    reference: Any
    pending: list[int]
    """A heap of the indices of the shards that no worker has."""
    results: dict[int, Any] = field(default_factory=dict)
    losses: Counter[int] = field(default_factory=Counter)


class WorkerPool:
    """An `Executor` on the connected Ray. Its starting actors drive the autoscaler.

    Args:
        plan_workers: Returns the workers that the cluster has room for at full scale. It is polled.
        variables: Environment variables for the workers.
        can_run_on_driver: Whether the driver runs shards while the cluster has no CPU, so that a
            small input does not wait for a node to launch.
    """

    requires_upload = False

    def __init__(
        self,
        plan_workers: Callable[[], Sequence[WorkerResources]],
        variables: Mapping[str, str] | None = None,
        *,
        can_run_on_driver: bool = False,
    ) -> None:
        self._plan_workers, self._can_run_on_driver = plan_workers, can_run_on_driver
        self._actor_class: Any = ray.remote(runtime_env={"env_vars": variables or {}})(_ShardWorker)
        self._workers: list[_Worker] = []
        self._startup_failure_count, self._has_warned = 0, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in list(self._workers):
            self._kill_worker(worker)

    def map[Shared, Shard, Result](
        self, function: Callable[[Shared, Shard], Result], shared: Shared, shards: Sequence[Shard]
    ) -> Iterator[Result]:
        """Yield `function(shared, shard)` for each shard in order, and raise what it raises."""
        for worker in self._workers:
            worker.calls.clear()  # Those of an earlier map that raised or was abandoned.
        state = _MapState(ray.put(partial(function, shared)), list(range(len(shards))))
        scale_time, active_time = -_POLL_SECONDS, time.monotonic()
        for index in range(len(shards)):
            while index not in state.results:
                if (now := time.monotonic()) - scale_time >= _POLL_SECONDS:
                    scale_time = now
                    self._scale_workers(len(shards) - index)
                    has_cpus = ray.cluster_resources().get("CPU")
                self._dispatch_shards(state, shards, index)
                if any(worker.calls for worker in self._workers):
                    active_time = now
                elif self._can_run_on_driver and not has_cpus:
                    active_time = now
                    state.results[heapq.heappop(state.pending)] = function(shared, shards[index])
                elif now - active_time >= WORKER_WARNING_SECONDS and not self._has_warned:
                    self._has_warned = True
                    logger.warning(NO_WORKER_WARNING)
                self._collect_results(state, 0 if index in state.results else _POLL_SECONDS)
            self._dispatch_shards(state, shards, index + 1)
            yield state.results.pop(index)

    def _scale_workers(self, shard_count: int) -> None:
        """Start the planned workers, but no more than `shard_count`, and stop unplanned ones."""
        planned = Counter(self._plan_workers())
        for worker in sorted(self._workers, key=lambda w: (not w.calls, bool(w.startup))):
            planned[worker.resources] -= 1
            if planned[worker.resources] < 0 and not worker.calls:
                self._kill_worker(worker)
        starting_count = sum(bool(worker.startup) for worker in self._workers)
        count = min(shard_count - len(self._workers), _MAX_STARTING_WORKERS - starting_count)
        # Largest first, so that a small worker does not occupy the node that a large one needs.
        for resources in sorted(planned.elements(), reverse=True)[: max(0, count)]:
            actor = self._actor_class.options(**resources._asdict()).remote()
            self._workers.append(_Worker(actor, resources, actor.__ray_ready__.remote()))

    def _dispatch_shards(self, state: _MapState, shards: Sequence[Any], next_index: int) -> None:
        """Give each worker a shard, and while many remain a second, to hide the round trip."""
        workers = [worker for worker in self._workers if not worker.startup]
        end_index = next_index + _SHARDS_AHEAD_PER_WORKER * len(workers)
        for call_count, min_pending_count in ((0, 1), (1, 2 * len(workers))):
            for worker in workers:
                has_shard = len(state.pending) >= min_pending_count and state.pending[0] < end_index
                if has_shard and len(worker.calls) == call_count:
                    index = heapq.heappop(state.pending)
                    call = worker.actor.run_shard.remote([state.reference], shards[index])
                    worker.calls.append((index, call))

    def _collect_results(self, state: _MapState, timeout: float) -> None:
        awaited = {w.startup or w.calls[0][1]: w for w in self._workers if w.startup or w.calls}
        if not awaited:
            time.sleep(timeout)
            return
        for reference in ray.wait(list(awaited), timeout=timeout)[0]:
            worker = awaited[reference]
            try:
                result = ray.get(reference)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from error
            except ray.exceptions.RayError as error:
                self._handle_lost_worker(worker, state, error)
            else:
                if worker.startup:
                    worker.startup, self._startup_failure_count = None, 0
                else:
                    state.results[worker.calls.popleft()[0]] = result

    def _handle_lost_worker(self, worker: _Worker, state: _MapState, error: Exception) -> None:
        """Requeue the worker's shards. The next poll replaces it."""
        self._kill_worker(worker)
        reason = str(error).strip().rpartition("\n")[2]
        if worker.startup:
            self._startup_failure_count += 1
            if self._startup_failure_count >= _MAX_ATTEMPTS * (len(self._workers) + 1):
                raise InputError(f"the cluster cannot start a worker: {reason}") from error
            return
        state.losses[index := worker.calls[0][0]] += 1
        if state.losses[index] == _MAX_ATTEMPTS:
            raise OSError(f"{_MAX_ATTEMPTS} workers died on the same shard: {reason}") from error
        for index, _ in worker.calls:
            heapq.heappush(state.pending, index)

    def _kill_worker(self, worker: _Worker) -> None:
        self._workers.remove(worker)
        ray.kill(worker.actor)
