"""End-to-end runs of `torsweep run` on a local Ray instance."""

import ipaddress
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import create_autospec

import psutil
import pytest
from ray import tune

from chainsets.errors import InputError
from orchestrator import run
from orchestrator.cluster.resources import count_available_gpus
from orchestrator.status import status
from tests.runs import (
    SWEEP,
    is_process_alive,
    read_trial_rows,
    read_trial_weights,
    run_driver,
    start_driver,
    wait_until,
)


def test_run_recovers_planted_signal_at_its_radius(finished_sweep_directory):
    bits = {
        int(row["radius"]): float(row["test_bits"])
        for row in read_trial_rows(finished_sweep_directory / "results/s")
    }
    assert max(bits[0], bits[1]) < 0.05
    assert min(bits[2], bits[3]) > 0.85
    assert (finished_sweep_directory / "results/s/report.html").exists()


def test_run_logs_plain_lines_with_dashboard_url(finished_sweep_directory):
    log = (finished_sweep_directory / "log").read_text()
    assert log.startswith("s: running 4 of 4 trials on this machine")
    assert "http://127.0.0.1:" in log
    assert "ray get-auth-token" in log
    assert "[4/4]" in log
    assert not {"\x1b", "\r"} & set(log + (finished_sweep_directory / "output").read_text())


def test_run_gives_workers_the_user_home(finished_sweep_directory):
    assert (finished_sweep_directory / "home").read_text() == str(Path.home())


def test_run_sweep_without_pending_trials_imports_neither_ray_nor_torch(finished_sweep_directory):
    script = (
        "import sys; from orchestrator.run import run_sweep;"
        "print(run_sweep('s.yaml').count('done'), {'ray', 'torch'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=finished_sweep_directory)
        == b"4 set()\n"
    )


def test_run_resumes_to_identical_results_after_each_signal(
    finished_sweep_directory, working_directory
):
    (working_directory / "s.yaml").write_text(SWEEP)
    (working_directory / "hold").touch()
    results = working_directory / "results/s"

    def is_half_done():
        return (results / "torsweep.json").exists() and (
            (current := status(results)).count("done") == 2 and current.count("running")
        )

    for signal_number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        with start_driver(working_directory, "--address", "local") as driver:
            wait_until(is_half_done, driver)
            children = driver.children(recursive=True)
            for process in [driver, *children]:
                with suppress(psutil.NoSuchProcess):
                    for connection in process.net_connections():
                        address = ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:"))
                        assert address.is_loopback, (process, connection)
            (head,) = (p for p in driver.children() if p.name() == "gcs_server")
            ray_home = Path(head.environ()["HOME"])
            assert (ray_home / "ray_bootstrap_config.yaml").exists(), "Ray would probe for a cloud"
            assert ray_home.stat().st_mode & 0o077 == 0
            # Ctrl-C goes to the terminal's whole process group.
            (os.killpg if signal_number == signal.SIGINT else os.kill)(driver.pid, signal_number)
            assert driver.wait(60) == (-signal_number if signal_number == signal.SIGKILL else 130)
        if signal_number == signal.SIGKILL:
            wait_until(lambda children=children: not any(map(is_process_alive, children)))
            modification_times = {
                path: path.stat().st_mtime_ns for path in results.glob("trials/*/*")
            }
        assert not list(filter(is_process_alive, children))
        assert not ray_home.exists()
        assert "Traceback" not in (working_directory / "log").read_text()
        assert next(status(results).format_summary()) == "s: 2 done, 0 running, 0 failed, 2 pending"

    (working_directory / "hold").unlink()
    exit_status, log = run_driver(working_directory, "--address", "local")
    assert exit_status == 0
    assert "running 2 of 4 trials" in log
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times
    assert read_trial_rows(results) == read_trial_rows(finished_sweep_directory / "results/s")
    assert read_trial_weights(results) == read_trial_weights(finished_sweep_directory / "results/s")


@pytest.mark.skipif(not count_available_gpus(), reason="needs a GPU")
def test_run_on_shared_gpu_matches_cpu_bits(finished_sweep_directory, working_directory):
    (working_directory / "s.yaml").write_text(SWEEP.replace('"mine:Pausable"', "window"))
    exit_status, log = run_driver(working_directory, "--address", "local", "--set", "device=gpu")
    assert exit_status == 0, log
    for gpu, cpu in zip(
        read_trial_rows(working_directory / "results/s"),
        read_trial_rows(finished_sweep_directory / "results/s"),
        strict=True,
    ):
        assert gpu["device"] != "cpu"
        assert float(gpu["test_bits"]) == pytest.approx(float(cpu["test_bits"]), abs=0.005)


def test_run_sweep_passes_callbacks_to_driver_but_not_to_job(working_directory, monkeypatch):
    sweep, callbacks = {"dataset": "data.arrow"}, [tune.Callback()]
    monkeypatch.setattr(run, "run_trials", create_autospec(run.run_trials))
    with pytest.raises(InputError, match="`callbacks` run in this process"):
        run.run_sweep(sweep, address="http://127.0.0.1:1", callbacks=callbacks)
    assert not Path("results").exists()
    run.run_sweep(sweep, address="local", callbacks=callbacks)
    assert run.run_trials.call_args.kwargs["callbacks"] == callbacks
