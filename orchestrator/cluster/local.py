"""A private Ray instance that uses only loopback and leaves no processes or files behind.

By default, a Ray head listens on every interface and queries cloud metadata addresses.
"""

import json
import logging
import os
import secrets
import shlex
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from orchestrator.cluster import fork_server, ray_compat, watchdog
from orchestrator.cluster.capacity import compute_object_store_bytes

_LOOPBACK_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_NO_PRESTART_VARIABLES = {
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
"""A prestarted worker has no `runtime_env`, so it could never run a trial."""
_LARGE_STORE_VARIABLES = {
    "RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE": "1",
    "RAY_ENABLE_MAC_LARGE_OBJECT_STORE": "1",
}
"""Without these, Ray refuses an object store that exceeds /dev/shm, or 2 GB on macOS."""
_MAX_OBJECT_STORE_FRACTION = 0.8
_DASHBOARD_PORT = 8265
_MAX_TEMPORARY_PATH_LENGTH = 12
"""Ray creates sockets far below the temporary directory, and their paths are at most 107 bytes."""
_TEMPORARY_TOKEN_NAME = "temporary_auth_token"


class RayStartupError(OSError):
    """A local Ray failed to start, or timed out while starting."""


@dataclass(frozen=True)
class LocalRayEnvironment:
    """The private home directory and the watchdog of local Ray nodes."""

    home: Path
    register_processes: Callable[[], None]
    """Sends all child processes to the watchdog. Call it before `ray.shutdown` orphans some."""

    @contextmanager
    def prepare_node_startup(self) -> Iterator[str]:
        """Set the environment for starting a node, and yield its temporary directory."""
        # Packages installed with `pip --user` would otherwise be looked up under the new HOME.
        with (
            override_environment(HOME=str(self.home), PYTHONUSERBASE=site.getuserbase()),
            ray_compat.patch_command_quoting(),
        ):
            yield str(self.home / "r")  # A subdirectory, because Ray makes it world-writable.
        self.register_processes()


@contextmanager
def start_local_ray(cpu_count: int, gpu_count: int, dataset_bytes: int = 0) -> Iterator[str | None]:
    """Run Ray on this machine during the block, and yield the dashboard's address."""
    with (
        _create_environment() as environment,
        _start_fork_server(environment, has_gpus=bool(gpu_count)) as worker_command,
        ray_compat.restrict_to_loopback(environment.home),
    ):
        import ray

        runtime_env = {
            "env_vars": {"HOME": str(Path.home())},
            # Ray passes this to a shell unquoted, and then waits forever for its workers.
            "py_executable": shlex.join(worker_command),
        }
        try:
            with (
                environment.prepare_node_startup() as directory,
                override_environment(**_NO_PRESTART_VARIABLES, **_LARGE_STORE_VARIABLES),
                _translate_startup_errors(),
                _listen_for_dashboard() as listener,
                ray_compat.defer_dashboard(listener),
            ):
                context = ray.init(
                    address="local",
                    num_cpus=cpu_count,
                    num_gpus=gpu_count,
                    object_store_memory=_choose_object_store_bytes(dataset_bytes),
                    runtime_env=runtime_env,
                    logging_level=logging.CRITICAL,
                    log_to_driver=False,
                    _temp_dir=directory,
                )
            yield context.dashboard_url
        finally:
            environment.register_processes()
            ray_compat.kill_local_ray()


@contextmanager
def isolate_local_ray() -> Iterator[LocalRayEnvironment]:
    """Restrict Ray to loopback during the block, and kill its processes afterward."""
    with _create_environment() as environment, ray_compat.restrict_to_loopback(environment.home):
        yield environment


@contextmanager
def override_environment(**variables: str) -> Iterator[None]:
    """Set environment variables during the block. Changes to other variables persist."""
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - previous.keys():
            del os.environ[name]
        os.environ.update(previous)


def describe_token_source() -> str:
    """Return how a user obtains the token of the Ray that this process drives."""
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH", ""))
    return f"in {path}" if path.name == _TEMPORARY_TOKEN_NAME else "`ray get-auth-token`"


@contextmanager
def _create_environment() -> Iterator[LocalRayEnvironment]:
    """Create the private home, start the watchdog and set Ray's variables. Ray is not imported."""
    is_short = len(tempfile.gettempdir()) <= _MAX_TEMPORARY_PATH_LENGTH
    directory = Path(tempfile.mkdtemp(prefix="torsweep", dir=None if is_short else "/tmp"))
    with (
        _start_watchdog(directory) as register_processes,
        override_environment(**_LOOPBACK_VARIABLES, **_prepare_token(directory)),
    ):
        yield LocalRayEnvironment(directory, register_processes)


@contextmanager
def _start_fork_server(environment: LocalRayEnvironment, *, has_gpus: bool) -> Iterator[list[str]]:
    """Yield the command that replaces `python` in the command line of a worker."""
    if sys.platform != "linux":  # The system libraries of macOS do not survive a fork.
        yield [sys.executable]
        return
    preload = ["trainables.trainable", "trainables.trainer"]
    variables = os.environ | fork_server.SINGLE_THREAD_VARIABLES
    if not has_gpus:
        # Its backward pass would initialize CUDA, which a forked process then cannot use.
        preload.append("trainables.trainer:warm_up")
        variables["CUDA_VISIBLE_DEVICES"] = ""
    after_fork = f"{ray_compat.__name__}:{ray_compat.reload_configuration.__name__}"
    config = {"search_path": list(map(str, sys.path)), "preload": preload, "after_fork": after_fork}
    path = str(environment.home / "workers.socket")
    with socket.create_server(path, family=socket.AF_UNIX, backlog=socket.SOMAXCONN) as listener:
        server = subprocess.Popen(
            [sys.executable, "-P", fork_server.__file__, "serve", json.dumps(config)],
            stdin=listener.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # Each worker repeats a failed import, and reports it.
            env=variables,
            start_new_session=True,
        )
    try:
        environment.register_processes()
        yield [sys.executable, "-P", fork_server.__file__, "connect", path]
    finally:
        environment.register_processes()
        server.kill()
        server.wait()


def _choose_object_store_bytes(dataset_bytes: int) -> int:
    """Return Ray's default size, or as much more as the dataset needs and the memory allows."""
    available_bytes, default_bytes = ray_compat.estimate_memory_bytes()
    max_bytes = int(_MAX_OBJECT_STORE_FRACTION * available_bytes)
    return max(default_bytes, min(compute_object_store_bytes(dataset_bytes), max_bytes))


def _listen_for_dashboard() -> socket.socket:
    """Listen on Ray's usual port, or on any free one if that is in use."""
    try:
        return socket.create_server(("127.0.0.1", _DASHBOARD_PORT))
    except OSError:
        return socket.create_server(("127.0.0.1", 0))


def _prepare_token(temporary_directory: Path) -> dict[str, str]:
    """Return the variables that point Ray at a token, which is created if it does not exist.

    It is stored in the real home, where `ray get-auth-token` reads it, or, if that is read-only, in
    `temporary_directory`.
    """
    if {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        return {}
    try:
        _create_token(path := Path.home() / ".ray" / "auth_token")
    except OSError:
        _create_token(path := temporary_directory / _TEMPORARY_TOKEN_NAME)
    return {"RAY_AUTH_TOKEN_PATH": str(path)}


def _create_token(path: Path) -> None:
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(secrets.token_hex(32))


@contextmanager
def _translate_startup_errors() -> Iterator[None]:
    """Raise `RayStartupError` in place of Ray's errors, which include the bare `Exception`."""
    try:
        yield
    except Exception as error:
        reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise RayStartupError(
            f"Failed to start Ray on this machine: {reason}. If the machine is overloaded, "
            "run the command again; finished trials are kept."
        ) from error


def _is_resource_tracker(process: psutil.Process) -> bool:
    """Loading a language model starts this helper of multiprocessing, which warns if killed."""
    with suppress(psutil.Error):
        return "resource_tracker import" in " ".join(process.cmdline())
    return False


@contextmanager
def _start_watchdog(directory: Path) -> Iterator[Callable[[], None]]:
    """Yield a function that sends the watchdog every process started inside the block."""
    option = ray_compat.TEMPORARY_DIRECTORY_OPTION
    command = [sys.executable, "-P", watchdog.__file__, str(directory), option]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, text=True, start_new_session=True
    ) as child:
        existing_processes = set(psutil.Process().children(recursive=True))

        def register_processes() -> None:
            for process in set(psutil.Process().children(recursive=True)) - existing_processes:
                if not _is_resource_tracker(process):
                    print(process.pid, file=child.stdin, flush=True)

        try:
            yield register_processes
        finally:
            child.communicate()  # After a KeyboardInterrupt, `with` would wait only 0.25 s.
