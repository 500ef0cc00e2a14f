"""Connect the driver to a running Ray cluster, or to one that it starts on this machine."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import chainsets
import orchestrator
import trainables
from chainsets.errors import InputError
from orchestrator.cluster import ray_compat
from orchestrator.cluster.capacity import ClusterCapacity, Node
from orchestrator.cluster.discovery import LOCAL
from orchestrator.cluster.local import start_local_ray
from orchestrator.cluster.resources import (
    count_available_cpus,
    count_available_gpus,
    diagnose_local_gpus,
)
from orchestrator.cluster.user_modules import find_working_directory_modules
from orchestrator.interrupts import raise_interrupt_on_sigterm
from orchestrator.sweep.config import Device
from trainables.settings import Settings


class ClusterConnection(NamedTuple):
    """A Ray cluster of which this process is a driver."""

    capacity: ClusterCapacity
    dashboard_address: str | None


def check_driver_address(address: str, device: Device) -> None:
    """Raise `InputError`, without starting Ray, for a second connection or a missing local GPU."""
    if ray_compat.is_connected():
        raise InputError("this process is already connected to Ray; call ray.shutdown() first")
    if address == LOCAL and device == "gpu":
        if diagnosis := diagnose_local_gpus():
            raise InputError(f"device: {diagnosis}. Upgrade the driver, or set device=cpu")
        ClusterCapacity(device, [Node(1, count_available_gpus())]).check_usable("this machine")


@contextmanager
def connect_to_cluster(
    address: str, device: Device, trial_settings: Iterable[Settings], dataset_bytes: int = 0
) -> Iterator[ClusterConnection]:
    """Connect to the Ray at `address` during the block, in which SIGTERM acts like Ctrl-C.

    A local Ray sizes its object store for `dataset_bytes`.
    """
    cluster = (
        _start_cluster(device, dataset_bytes)
        if address == LOCAL
        else _join_cluster(address, device, trial_settings)
    )
    # `ray.init` replaces the signal handler, so it is installed again afterward.
    with raise_interrupt_on_sigterm(), cluster as connection, raise_interrupt_on_sigterm():
        name = "this machine" if address == LOCAL else f"the cluster at {address}"
        connection.capacity.check_usable(name)
        yield connection


@contextmanager
def _start_cluster(device: Device, dataset_bytes: int) -> Iterator[ClusterConnection]:
    gpu_count = 0 if device == "cpu" else count_available_gpus()
    with start_local_ray(count_available_cpus(), gpu_count, dataset_bytes) as dashboard:
        yield ClusterConnection(ClusterCapacity(device, ray_compat.list_live_nodes()), dashboard)


@contextmanager
def _join_cluster(
    address: str, device: Device, trial_settings: Iterable[Settings]
) -> Iterator[ClusterConnection]:
    import ray

    # Upload the driver's code so that all workers run the same version. A job already has it.
    package_paths = [package.__path__[0] for package in (orchestrator, trainables, chainsets)]
    runtime_env = {
        "py_modules": [*package_paths, *find_working_directory_modules(trial_settings)],
        "excludes": ["/bundled/", "*.pyc"],  # numba's cache is included, for identical CPUs.
    }
    try:
        try:
            context = ray.init(
                address=address,
                runtime_env=None if ray_compat.is_inside_job() else runtime_env,
                logging_level=logging.CRITICAL,
                log_to_driver=False,
            )
            nodes, limits = ray_compat.list_live_nodes(), ray_compat.fetch_autoscaler_limits(60)
        except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
            reason = " ".join(str(error).split()).rstrip(".")
            if "Version mismatch" in reason:
                reason += "; use the environment that started the nodes"
            raise InputError(f"`address={address!r}`: {reason}") from error
        yield ClusterConnection(ClusterCapacity(device, nodes, limits), context.dashboard_url)
    finally:
        ray.shutdown()
