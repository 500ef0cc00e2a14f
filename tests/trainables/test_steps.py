"""What a worker reports during and after a step."""

import json

import pytest

from tests.synthetic import make_planted_dataset
from trainables import steps
from trainables.backends.cpu import training_step


@pytest.mark.parametrize("head", ["bins", "sincos"])
def test_step_runner_reports_progress_within_epochs_and_each_epoch_once(monkeypatch, head):
    monkeypatch.setattr(steps, "PROGRESS_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(training_step, "MAX_CHUNK_CHANNELS", 1)
    reports = []
    run_config = steps.TrainableConfig(None, 0, [1], lambda _, value: reports.append(value))
    settings = {"capacity": "8x1", "max_epochs": 2, "train_chains": 8, "batch_chains": 2}
    config = {"id": "0", "attempt_id": "a", "label": "", "source_digests": {}}
    attempt = steps.TrialAttempt(config | {"settings": settings | {"head": head}}, run_config)
    runner = steps.StepRunner(make_planted_dataset(chains=15, length=20), run_config, has_gpu=False)
    results = [runner.run_step(attempt) for _ in range(2)]
    assert [[row["epoch"] for row in result.new_epochs] for result in results] == [[1], [2]]
    assert [json.loads(report)[0] for report in reports] == [index / 4 for index in range(8)]
