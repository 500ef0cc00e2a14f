"""Callbacks and trackers that raise or hang, and the secrets in their messages."""

import threading
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from ray import tune

from chainsets.errors import InputError
from orchestrator.run import run_sweep
from orchestrator.tracking import trackers
from orchestrator.tracking.environment import get_public_variables
from orchestrator.tracking.guard import GuardedCallback


def create_trial(index):
    config = {"id": f"id{index}", "label": f"seed={index}", "settings": {"seed": index}}
    return SimpleNamespace(trial_id=str(index), config=config)


def track_trials(run_logger, trial_count):
    callback = trackers.TrackerCallback("mlflow", [run_logger], Path())
    for trial in map(create_trial, range(trial_count)):
        callback.log_trial_start(trial)
        callback.log_trial_result(0, trial, {"new_epochs": [{"epoch": 1}]})
        callback.log_trial_end(trial)
    callback.close(is_interrupted=False)


def test_guarded_callback_warns_once_without_secrets_and_keeps_calling(caplog, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "s3cret")
    callback = Mock(**{"on_trial_result.side_effect": OSError("s3cret at http://me:word@host")})
    guard = GuardedCallback(callback)
    for trial in map(create_trial, range(2)):
        guard.on_trial_result(trial=trial, result={"epoch": 1})
    assert callback.on_trial_result.call_count == 2
    assert caplog.messages == [
        "warning: Mock.on_trial_result raised OSError: *** at http://host. Training continues."
    ]


def test_guarded_callback_reports_a_failed_step_as_an_error():
    guard, trial = GuardedCallback(callback := Mock()), create_trial(0)
    guard.on_trial_result(trial=trial, result={"done": True})
    guard.on_trial_complete(trial=trial)
    assert [call[0] for call in callback.mock_calls] == ["on_trial_error"]


def test_tracker_callback_continues_after_an_error(caplog):
    run_logger = Mock(**{"start_run.side_effect": [ConnectionError("refused"), None, None]})
    track_trials(run_logger, 3)
    assert run_logger.end_run.call_count == 2
    assert "ConnectionError: refused" in caplog.text
    assert "mlflow did not receive 1 of 3 runs" in caplog.text


def test_tracker_callback_abandons_a_server_that_hangs(caplog, monkeypatch):
    monkeypatch.setattr(trackers, "IDLE_TIMEOUT_SECONDS", 0.01)
    release = threading.Event()
    track_trials(Mock(start_run=lambda run: release.wait()), 3)
    release.set()
    assert "mlflow did not receive 3 of 3 runs" in caplog.text


def test_get_public_variables_omits_credentials(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://me:s3cret@host:5000/path")
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "s3cret")
    monkeypatch.setenv("WANDB_API_KEY", "s3cret")
    variables = get_public_variables(["mlflow", "wandb"])
    assert variables["MLFLOW_TRACKING_URI"] == "https://host:5000/path"
    assert "s3cret" not in str(variables)


@pytest.mark.parametrize(
    ("tracking", "callbacks", "message"),
    [
        ("mlflow", [], "set MLFLOW_TRACKING_URI"),
        ("comet", [], "tracking: .*'mlflow' or 'wandb'"),
        ("none", [tune.Callback], "expected instances"),
    ],
)
def test_run_sweep_refuses_invalid_tracking(
    working_directory, monkeypatch, tracking, callbacks, message
):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    sweep = {"dataset": "data.arrow", "tracking": tracking}
    with pytest.raises(InputError, match=message):
        run_sweep(sweep, address="local", callbacks=callbacks)
