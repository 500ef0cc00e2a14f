"""Contracts with Ray's private state. `slow_ray_compat.py` has those that need a running Ray."""

import inspect
import shlex
import tempfile
from pathlib import Path

import psutil
import pytest
from ray._common.usage import usage_lib
from ray._private import ray_constants, services, utils
from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR
from ray.autoscaler import sdk, tags
from ray.autoscaler._private import commands
from ray.autoscaler._private.providers import _get_node_provider
from ray.dashboard.modules.usage_stats import usage_stats_head

from orchestrator.cluster import ray_compat


@pytest.fixture(autouse=True)
def isolated_directories(tmp_path, monkeypatch):
    for name in ("HOME", "TMPDIR", "RAY_TMPDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def cluster_config(tmp_path):
    """A cluster of one SSH host, which is never contacted. Ray caches providers by name."""
    return {
        "cluster_name": tmp_path.name,
        "provider": {"type": "local", "head_ip": "127.0.0.1", "worker_ips": []},
        "auth": {"ssh_user": "user"},
    }


def test_restrict_to_loopback_prevents_the_cloud_metadata_query(tmp_path, monkeypatch):
    queries = []
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: queries.append(1))
    path = "~/ray_bootstrap_config.yaml"
    assert path in inspect.getsource(usage_stats_head)
    usage_lib.get_cluster_config_to_report(Path(path).expanduser())
    assert len(queries) == 1
    with ray_compat.restrict_to_loopback(tmp_path):
        usage_lib.get_cluster_config_to_report(Path(path).expanduser())
    assert len(queries) == 1


def test_restrict_to_loopback_applies_after_ray_is_imported(tmp_path, monkeypatch):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda _: "external")
    assert services.get_node_ip_address() == "external"
    with ray_compat.restrict_to_loopback(tmp_path):
        assert services.get_node_ip_address() == "127.0.0.1"


def test_patch_command_quoting_applies_to_the_worker_command():
    source = inspect.getsource(services.start_raylet)
    assert "subprocess.list2cmdline(start_worker_command)" in source
    command = ["/home/o'brien/python", "worker.py"]
    with ray_compat.patch_command_quoting():
        assert shlex.split(services.subprocess.list2cmdline(command)) == command


def test_is_inside_job_reads_the_variable_that_ray_sets(monkeypatch):
    assert not ray_compat.is_inside_job()
    monkeypatch.setenv(RAY_JOB_CONFIG_JSON_ENV_VAR, "{}")
    assert ray_compat.is_inside_job()


def test_find_joined_head_reads_the_address_that_ray_writes(tmp_path, monkeypatch):
    (tmp_path / "ray").mkdir()
    utils.write_ray_address("127.0.0.1:6379")
    monkeypatch.setattr(ray_compat, "list_local_node_heads", lambda: {"127.0.0.1:6379"})
    assert ray_compat.find_joined_head() == "127.0.0.1:6379"


def test_read_local_cluster_name_reads_the_file_that_ray_up_uploads(tmp_path, cluster_config):
    config, uploaded = commands._set_up_config_for_head_node(
        sdk.bootstrap_config(cluster_config),
        _get_node_provider(cluster_config["provider"], tmp_path.name),
        no_restart=False,
        map_head_auth_token=False,
    )
    with uploaded:
        for destination, source in config["file_mounts"].items():
            Path(source).copy(Path(destination).expanduser())
    assert ray_compat.read_local_cluster_name() == tmp_path.name


def test_read_host_state_and_has_head_node_follow_the_provider(tmp_path, cluster_config):
    assert ray_compat.read_host_state(tmp_path.name, "127.0.0.1") is None
    assert not ray_compat.has_head_node(cluster_config)
    provider = _get_node_provider(cluster_config["provider"], tmp_path.name)
    provider.create_node({}, {tags.TAG_RAY_NODE_KIND: tags.NODE_KIND_HEAD}, 1)
    assert ray_compat.read_host_state(tmp_path.name, "127.0.0.1") == "running"
    assert ray_compat.has_head_node(cluster_config)
    provider.terminate_node("127.0.0.1")
    assert ray_compat.read_host_state(tmp_path.name, "127.0.0.1") == "terminated"


def test_has_cached_config_finds_a_bootstrapped_cluster(tmp_path, cluster_config):
    assert not ray_compat.has_cached_config(tmp_path.name, "local")
    sdk.bootstrap_config(cluster_config)
    assert ray_compat.has_cached_config(tmp_path.name, "local")
    assert not ray_compat.has_cached_config("other", "local")


@pytest.mark.parametrize("index", [0, 3])
def test_list_saved_key_names_inverts_the_key_path_of_ray(tmp_path, index):
    from ray.autoscaler._private.aws.config import key_pair

    (tmp_path / ".ssh").mkdir()
    Path(key_pair(index, "us-east-1", "torsweep")[1]).touch()
    assert ray_compat.list_saved_key_names() == {"torsweep"}


def test_estimate_memory_bytes_returns_available_memory_and_a_share_of_it():
    available_bytes, default_store_bytes = ray_compat.estimate_memory_bytes()
    assert 0 < default_store_bytes < available_bytes <= psutil.virtual_memory().total
