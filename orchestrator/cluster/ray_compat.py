"""Uses of Ray's private state: internal modules, files, command lines and attributes.

Each has a contract test in `tests/orchestrator/cluster`, and `pyproject.toml` bounds Ray to the
minor version that passes them. The uses elsewhere are `key_value`, which workers import,
`orchestrator.tracking.loggers`, which needs optional packages, and the link that
`orchestrator.jobs` creates in the head's log directory, from a script that cannot import this
package.

Ray is imported lazily: discovery must not load it, and a local run must configure it first.
"""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from ruamel.yaml import YAML

from orchestrator.cluster import dashboard_proxy
from orchestrator.cluster.capacity import AutoscalerLimits, Node

TEMPORARY_DIRECTORY_OPTION = "-dir="
"""Precedes the `_temp_dir` of `ray.init` in the command lines of Ray's Python processes."""

_HEAD_RESOURCE = "node:__internal_head__"
_BOOTSTRAP_FILE_NAME = "ray_bootstrap_config.yaml"

# Starting Ray


@contextmanager
def restrict_to_loopback(home_directory: Path) -> Iterator[None]:
    """Keep nodes that start in the block, with `HOME=home_directory`, off the network."""
    from unittest import mock

    from ray._private import ray_constants

    # The head queries cloud metadata addresses unless this file exists in its HOME.
    (home_directory / _BOOTSTRAP_FILE_NAME).write_text("{}")
    # Ray reads its loopback variable on import, and a notebook may have imported Ray already.
    with mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        yield


def patch_command_quoting() -> AbstractContextManager[object]:
    """Make Ray quote worker commands for a POSIX shell. Its Windows quoting breaks on `'`."""
    from unittest import mock

    return mock.patch.object(subprocess, "list2cmdline", shlex.join)


@contextmanager
def defer_dashboard(listener: socket.socket) -> Iterator[None]:
    """Make a head that starts in the block run `dashboard_proxy` on `listener`, and not wait.

    Only the dashboard reads the autoscaler's status, so the proxy also starts that process. The log
    monitor, which forwards logs to drivers, does not start.
    """
    from unittest import mock

    from ray._private import services
    from ray.experimental import internal_kv

    create_process, deferred_commands = services.ConsolePopen, []

    def create_deferred_process(command: list[str], **options: Any) -> Any:
        script = next((Path(text).name for text in command if text.endswith(".py")), None)
        if script in ("monitor.py", "dashboard.py"):
            deferred_commands.append(command)
        if script == "dashboard.py":
            arguments = [dashboard_proxy.__file__, json.dumps(deferred_commands)]
            command, options["stdin"] = [sys.executable, "-IS", *arguments], listener
        elif script in ("monitor.py", "log_monitor.py"):
            (placeholder := create_process(["true"], **options)).wait()
            return placeholder
        return create_process(command, **options)

    def start_api_server(*args: Any, start: Any = services.start_api_server, **kwargs: Any) -> Any:
        address = "{}:{}".format(*listener.getsockname()).encode()
        with mock.patch.object(internal_kv, "_internal_kv_get", return_value=address):
            return start(*args, **kwargs)

    with mock.patch.multiple(
        services, ConsolePopen=create_deferred_process, start_api_server=start_api_server
    ):
        yield


def estimate_memory_bytes() -> tuple[int, int]:
    """Return the available memory, within any cgroup limit, and the default object store's size."""
    from ray._private import utils

    available_bytes = utils.estimate_available_memory()
    return available_bytes, utils.resolve_object_store_memory(available_bytes)


def reload_configuration() -> None:
    """Make Ray read its environment variables again, as it does on import."""
    from ray._raylet import Config  # type: ignore[attr-defined]

    Config.initialize("")


def kill_local_ray() -> None:
    """Call `ray.shutdown` without giving each process in turn a second to exit."""
    from unittest import mock

    import ray
    from ray._private.node import Node as RayNode

    def kill_immediately(node: Any, kill: Any = RayNode.kill_all_processes, **_: Any) -> None:
        kill(node, check_alive=False, allow_graceful=False)

    with mock.patch.object(RayNode, "kill_all_processes", kill_immediately):
        ray.shutdown()


def is_connected() -> bool:
    """Return whether this process has called `ray.init`, without importing Ray."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def is_inside_job() -> bool:
    """Return whether this process is the entry point of a Ray job."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


# Discovering clusters


def find_joined_head() -> str | None:
    """Return the address of the head that `ray start` joined here, if that node still runs."""
    try:
        address = (_get_temporary_directory() / "ray_current_cluster").read_text().strip()
    except OSError:
        return None
    return address if address in list_local_node_heads() else None


def list_local_node_heads() -> set[str]:
    """Return the head addresses of the Ray nodes that this user runs on this machine."""
    return {
        argument.removeprefix("--gcs-address=")
        for process in psutil.process_iter(["name", "uids", "cmdline"])
        if process.info["name"] == "raylet" and process.info["uids"].real == os.getuid()
        for argument in process.info["cmdline"] or []
        if argument.startswith("--gcs-address=")
    }


def read_local_cluster_name() -> str | None:
    """Return the `cluster_name` in the copy of the cluster file that `ray up` puts on a head."""
    path = Path.home() / _BOOTSTRAP_FILE_NAME
    return json.loads(path.read_bytes()).get("cluster_name") if path.is_file() else None


def read_host_state(cluster_name: str, host: str) -> str | None:
    """Return the state, such as `running`, that `ray up` or `ray down` recorded for an SSH host."""
    with suppress(OSError, ValueError, KeyError):
        path = _get_temporary_directory() / f"cluster-{cluster_name}.state"
        return str(json.loads(path.read_bytes())[host]["state"])
    return None


def has_cached_config(cluster_name: str, provider_type: str) -> bool:
    """Return whether `ray up` has cached a configuration of this cluster for this user."""
    for path in Path(tempfile.gettempdir()).glob("ray-config-*"):
        with suppress(OSError, ValueError, KeyError):
            config = json.loads(path.read_bytes())["config"]
            cached = config["cluster_name"], config["provider"]["type"], path.stat().st_uid
            if cached == (cluster_name, provider_type, os.getuid()):
                return True
    return False


def list_saved_key_names() -> set[str]:
    """Return the `key_name` of each AWS key pair whose private key `ray up` has saved."""
    return {re.sub(r"_key-\d+$", "", path.stem) for path in (Path.home() / ".ssh").glob("*.pem")}


def has_head_node(config: Mapping[str, Any]) -> bool:
    """Return whether the provider of a parsed cluster file has a head, even one in setup."""
    from ray.autoscaler import tags
    from ray.autoscaler._private.providers import _get_node_provider

    provider = _get_node_provider(config["provider"], config["cluster_name"])
    return bool(provider.non_terminated_nodes({tags.TAG_RAY_NODE_KIND: tags.NODE_KIND_HEAD}))


def fetch_dashboard_url(address: str) -> str:
    """Return the dashboard URL of the head at `address`, from a machine that is not a node."""
    from ray.dashboard.utils import ray_address_to_api_server_url

    return ray_address_to_api_server_url(address)


def _get_temporary_directory() -> Path:
    system_directory = os.environ.get("TMPDIR", "/tmp") if sys.platform == "linux" else "/tmp"
    return Path(os.environ.get("RAY_TMPDIR", system_directory), "ray")


# Inspecting a connected cluster


def list_live_nodes() -> list[Node]:
    """Return the nodes that are running."""
    import ray

    resources = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    return [
        Node.from_resources(total, node_id, is_head=_HEAD_RESOURCE in total)
        for node_id, total in resources.items()
    ]


def fetch_autoscaler_limits(timeout: float) -> AutoscalerLimits:
    """Read the autoscaler's cluster file on the head. No Ray API returns its node types."""
    import ray

    task = ray.remote(num_cpus=0, resources={_HEAD_RESOURCE: 0.001})(_read_autoscaler_limits)
    limits: AutoscalerLimits = ray.get(task.remote(), timeout=timeout)
    return limits


def _read_autoscaler_limits() -> AutoscalerLimits:
    import ray

    node: Any = ray._private.worker.global_worker.node
    log_directory = Path(node.get_logs_dir_path())
    error_log = log_directory / "monitor.err"
    if not error_log.exists():  # Any autoscaler runs outside the head, as KubeRay's does.
        return AutoscalerLimits(max_workers=1000, has_unknown_resources=True)
    for process in psutil.process_iter(["cmdline"]):
        arguments = process.info["cmdline"] or []
        is_monitor = any(argument.endswith("/monitor.py") for argument in arguments)
        if is_monitor and f"--logs-dir={log_directory}" in arguments:
            options = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
            if config_path := options.get("--autoscaling-config"):
                path = Path(process.cwd(), Path(config_path).expanduser())
                return AutoscalerLimits.from_config(YAML(typ="safe", pure=True).load(path))
            return AutoscalerLimits()
    return AutoscalerLimits(crash_log=str(error_log))


# Tune


def replace_resource_manager(manager: Any) -> AbstractContextManager[object]:
    """Make experiments in the block acquire resources from `manager`, and reuse only CPU actors."""
    from unittest import mock

    from ray.tune.execution.tune_controller import TuneController

    class Controller(TuneController):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options, resource_manager_factory=lambda: manager)

        def _maybe_cache_trial_actor(self, trial: Any) -> bool:
            uses_gpu = "GPU" in trial.placement_group_factory.required_resources
            return not uses_gpu and super()._maybe_cache_trial_actor(trial)

    return mock.patch("ray.tune.tune.TuneController", Controller)


def create_actor_class(actor_class: type) -> Any:
    """Return `actor_class` as a Ray actor, with the environment that Tune forwards to trials."""
    from ray.tune.execution.class_cache import _ActorClassCache

    return _ActorClassCache().get(actor_class)


def discard_finished_trials(tune_controller: Any) -> None:
    """Remove terminated and failed trials from Tune's controller.

    Tune would keep each one in memory, scan it at every event and serialize it on exit.
    """
    controller = tune_controller._tune_controller
    for finished in (controller._stopped_trials, controller._failed_trials):
        while finished:
            controller._trials.remove(trial := finished.pop())
            controller._live_trials.discard(trial)
            controller._trials_to_cache.discard(trial)
            # Tune keeps an idle actor for each trial that ended before it started.
            if trial in controller._staged_trials:
                controller._unstage_trial_with_resources(trial)


def create_silent_progress_callback() -> Any:
    """Return a replacement for Tune's default progress callback, which retains every trial."""
    from ray.tune import Callback
    from ray.tune.progress_reporter import TrialProgressCallback

    class SilentProgressCallback(TrialProgressCallback):
        on_trial_result = Callback.on_trial_result
        on_trial_error = Callback.on_trial_error
        on_trial_complete = Callback.on_trial_complete

    return SilentProgressCallback()


def read_trial_error(trial: Any) -> str:
    """Return a failed trial's error text. `Trial.get_error` is None until Tune syncs its files."""
    with suppress(OSError):
        return Path(trial.error_file).read_text(errors="replace")
    return ""
