"""A Ray cluster that accepts jobs."""

import os
import sys
from pathlib import Path

import pytest

from tests.nodes import find_free_port, start_cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The dashboard's URL, the workers' `TEST_FLAGS` directory, and the nodes."""
    flag_directory, port = tmp_path_factory.mktemp("flags"), find_free_port()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_FLAGS", str(flag_directory))
        patch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        with start_cluster(include_dashboard=True, dashboard_port=port) as nodes:
            nodes.add(num_cpus=1)
            nodes.enable_jobs()
            yield f"http://127.0.0.1:{port}", flag_directory, nodes
