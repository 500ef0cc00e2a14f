"""Select where the shards of `build` and `cull` run."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from chainsets.common.sharding import Executor, use_executor
from orchestrator.cluster.discovery import LOCAL, DriverTarget, JobTarget, resolve_cluster
from orchestrator.cluster.ray_compat import is_connected

logger = logging.getLogger(__name__)


@contextmanager
def use_cluster(
    address: str | None, cluster: str | Path | None, max_workers: int | None, quiet: bool
) -> Iterator[None]:
    """Run the block's `map_shards` calls on the cluster that `run` would use, if there is one."""
    # A process that has called `ray.init` itself cannot connect again, so it searches for none.
    is_local = address is None and cluster is None and is_connected()
    if is_local or (target := resolve_cluster(address, cluster)) == DriverTarget(LOCAL):
        yield
        return
    with ExitStack() as stack:
        executor: Executor
        if isinstance(target, JobTarget):
            from orchestrator.jobs.client import connect_to_dashboard
            from orchestrator.jobs.shards import JobExecutor

            with connect_to_dashboard(target):  # Fail before any work. Each map connects again.
                executor = JobExecutor(target, max_workers)
        else:
            from orchestrator.cluster.executor import connect_executor

            executor = stack.enter_context(connect_executor(target.address, max_workers))
        if not quiet:
            logger.info("using %s", target.name)
        with use_executor(executor):
            yield
