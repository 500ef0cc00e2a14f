"""Run the shards of `build` and `cull` on a cluster that this machine has joined."""

from collections.abc import Iterator
from contextlib import contextmanager

from chainsets.common.sharding import Executor
from orchestrator.cluster import ray_compat
from orchestrator.cluster.capacity import ResourceRequest
from orchestrator.cluster.connection import check_driver_address, connect_to_cluster


@contextmanager
def connect_executor(address: str, max_workers: int | None) -> Iterator[Executor]:
    """Yield an executor with a worker on each core of the cluster, up to `max_workers`."""
    check_driver_address(address, "cpu")
    with connect_to_cluster(address, "cpu", ()) as (capacity, _):
        from orchestrator.cluster.pool import WorkerPool, WorkerResources

        def plan_workers() -> list[WorkerResources]:
            current = capacity.replace_nodes(ray_compat.list_live_nodes())
            core_count = current.count_slots(ResourceRequest())
            return [WorkerResources(num_cpus=1)] * min(core_count, max_workers or core_count)

        with WorkerPool(plan_workers, can_run_on_driver=True) as pool:
            yield pool
