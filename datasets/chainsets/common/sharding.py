"""A parallel map that runs in local threads, or on the cluster of the current `Executor`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Protocol

from chainsets.common.parallel import map_in_threads
from chainsets.common.progress import ProgressCallback


class Executor(Protocol):
    """Runs functions in other processes, which may share no file system with this one."""

    @property
    def requires_upload(self) -> bool:
        """True if this machine is outside the cluster, so that sending a shard is slow."""
        ...

    def map[Shared, Shard, Result](
        self, function: Callable[[Shared, Shard], Result], shared: Shared, shards: Sequence[Shard]
    ) -> Iterator[Result]:
        """Yield `function(shared, shard)` for each shard in order."""
        ...


_executor: ContextVar[Executor | None] = ContextVar("executor", default=None)


@contextmanager
def use_executor(executor: Executor | None) -> Iterator[None]:
    """Run this thread's `map_shards` calls on `executor`, or in local threads if it is None."""
    token = _executor.set(executor)
    try:
        yield
    finally:
        _executor.reset(token)


def get_executor() -> Executor | None:
    """Return the executor of the innermost `use_executor` block, if there is one."""
    return _executor.get()


def map_shards[Shared, Shard, Result](
    function: Callable[[Shared, Shard], Result],
    shared: Shared,
    shards: Sequence[Shard],
    workers: int | None = None,
    progress: ProgressCallback | None = None,
) -> Iterator[Result]:
    """Yield `function(shared, shard)` for each shard in order.

    Args:
        function: A pure, picklable function that releases the GIL and reads no file.
        shared: Picklable, read-only data. An executor sends it to each worker once.
        shards: The picklable second argument of each call.
        workers: The number of threads if there is no executor. Defaults to all cores.
        progress: Called in the consumer's thread after each shard.
    """
    if (executor := get_executor()) is None or len(shards) < 2:
        yield from map_in_threads(partial(function, shared), shards, workers, progress)
        return
    for completed_count, result in enumerate(executor.map(function, shared, shards), 1):
        if progress:
            progress(completed_count, len(shards))
        yield result
