"""Choose where trials run: on the cluster that the user names, one that is up, or this machine."""

import os
import socket
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from chainsets.errors import InputError
from orchestrator.cluster import ray_compat
from orchestrator.cluster.cluster_file import ClusterFile, is_cluster_file
from orchestrator.cluster.lookup import query_ray
from orchestrator.cluster.tunnel import SshLogin

LOCAL = "local"
DEFAULT_CLUSTER_FILE = Path("cluster.yaml")
_CONNECT_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class DriverTarget:
    """A Ray that this process drives: `local`, `auto`, or a cluster that includes this machine."""

    address: str
    note: str | None = field(default=None, compare=False)
    """Why `./cluster.yaml` was not used, if it exists and no address was specified."""

    @property
    def name(self) -> str:
        """The target's name in messages."""
        return "this machine" if self.address == LOCAL else f"the cluster at {self.address}"


@dataclass(frozen=True)
class JobTarget:
    """A cluster that runs the sweep as a Ray job."""

    name: str
    option: str
    """The argument that selects it, as messages quote it and a job's record stores it."""
    dashboard: str | SshLogin
    """The dashboard's URL, or the login for a tunnel to it."""
    advice: str = "is the cluster up?"
    """Appended to the error if the dashboard is unreachable."""


def resolve_cluster(
    address: str | None = None, cluster: str | Path | None = None
) -> DriverTarget | JobTarget:
    """Return the target of a run.

    The precedence is: `address` or `cluster`, `RAY_ADDRESS`, the cluster that this machine has
    joined, `./cluster.yaml` if its cluster is up, and finally a local Ray.
    """
    if address is not None and cluster is not None:
        raise InputError("`address` and `cluster` are mutually exclusive; give only one")
    if cluster is not None:
        return _resolve_cluster_file(ClusterFile.read(Path(cluster)))
    if address is not None:
        return _resolve_address(address, f"`address={address!r}`")
    if address := os.environ.get("RAY_ADDRESS"):
        return _resolve_address(address, f"RAY_ADDRESS={address}")
    if head_address := ray_compat.find_joined_head():
        return DriverTarget(head_address)
    if is_cluster_file(DEFAULT_CLUSTER_FILE):
        file = ClusterFile.read(DEFAULT_CLUSTER_FILE)
        if not file.may_be_up():
            reason = (
                f"this machine has no record of it being up (if it is: `cluster='{file.path}'`)"
            )
        elif login := file.find_head_login():
            return _create_ssh_target(file, login)
        else:
            reason = "the cloud provider reports no head node"
        return DriverTarget(LOCAL, f"not using ./{file.path}: {reason}")
    return DriverTarget(LOCAL)


def _resolve_cluster_file(file: ClusterFile) -> DriverTarget | JobTarget:
    head_address = ray_compat.find_joined_head()
    if head_address and ray_compat.read_local_cluster_name() == file.name:
        return DriverTarget(head_address)
    if login := file.find_head_login():
        return _create_ssh_target(file, login)
    raise InputError(f"{file.path}: the cluster is not up; start it with `ray up {file.path}`")


def _create_ssh_target(file: ClusterFile, login: SshLogin) -> JobTarget:
    advice = (
        f"`ray up {file.path}` restarts the cluster, `ray down {file.path}` terminates it, "
        "and `address='local'` runs on this machine"
    )
    name = f"the cluster of {file.path} (head {login.host})"
    return JobTarget(name, f"`cluster={str(file.path)!r}`", login, advice)


def _resolve_address(address: str, source: str) -> DriverTarget | JobTarget:
    """Return the target at `address`. Errors start with `source`, the parameter and its value."""
    if address in (LOCAL, "auto"):
        return DriverTarget(address)
    name, option = f"the cluster at {address}", f"`address={address!r}`"
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        host, port = url.hostname, url.port
        if host and url.scheme in ("http", "https"):
            return JobTarget(name, option, address)
        if "/" in address or not (host and port):
            raise ValueError(address)
        with socket.create_connection((host, port), _CONNECT_TIMEOUT_SECONDS) as connection:
            local_ip, peer_ip = connection.getsockname()[0], connection.getpeername()[0]
    except ValueError as error:
        raise InputError(
            f"{source}: use local, auto, a head's HOST:PORT or its http://HOST:8265"
        ) from error
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}; is the cluster up?") from error
    # A head on this machine may be named by any of the machine's addresses.
    heads = [urlsplit(f"//{head}") for head in ray_compat.list_local_node_heads()]
    is_local = local_ip == peer_ip or ip_address(peer_ip).is_loopback
    if any(head.port == port and (is_local or head.hostname == peer_ip) for head in heads):
        return DriverTarget(address)
    # A driver must run on a node of the cluster, so other machines submit a job.
    try:
        dashboard_port = urlsplit(query_ray("dashboard", address)).port
    except LookupError as error:
        hint = "" if "token" in str(error) else f"; if that is a dashboard, use http://{address}"
        raise InputError(f"{source}: {error}{hint}") from error
    advice = (
        "this machine is not one of its nodes, so it needs the dashboard: use `cluster=FILE`, or "
        f"`ssh -L {dashboard_port}:localhost:{dashboard_port} {host}` and "
        f"`address='http://localhost:{dashboard_port}'`"
    )
    return JobTarget(name, option, f"http://{address.rpartition(':')[0]}:{dashboard_port}", advice)
