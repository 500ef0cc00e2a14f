"""Event files, read back with TensorBoard's own reader."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from chainsets.trial_result import summarize_curve
from orchestrator.results.store import ResultStore, TrialHistory
from orchestrator.results.tensorboard import append_epochs, create_event_file, update_event_files
from orchestrator.sweep.plan import plan_sweep
from tests.tracking import read_tensorboard_curves

CURVE = [
    {"epoch": epoch, "valid_bits": epoch / 8, "train_loss": 4 - epoch, "train_seconds": 1.0}
    for epoch in (1, 2, 3)
]
EXPECTED_BITS = [(1, 0.125), (2, 0.25), (3, 0.375)]


def store_sweep(store, **grid):
    plan = plan_sweep({"dataset": "data.arrow", "scheduler": "asha", "grid": grid})
    store.write_manifest(plan)
    summary = summarize_curve(CURVE, started=1e9, seconds=3)
    for trial in store.get_pending_trials(plan):
        store.write_pruned_history(
            trial.id, TrialHistory(settings={}, summary=summary, curve=CURVE)
        )
    return plan.trials


@pytest.mark.parametrize("label", ["radius=8", "where=../a|b " + "φ" * 300])
def test_create_event_file_replaces_an_attempt_and_stores_settings(tmp_path, label):
    for epochs in (CURVE[:1], CURVE):
        path = create_event_file(ResultStore(tmp_path), "a" * 16, label, {"radius": 8, "x": "y"})
        for row in epochs:
            append_epochs(path, [row], 1e9)
    assert path.parent.parent == tmp_path / "tensorboard"
    assert read_tensorboard_curves(tmp_path) == {path.parent.name: EXPECTED_BITS}
    assert [*read_tensorboard_curves(tmp_path, "train_loss").values()] == [[(1, 3), (2, 2), (3, 1)]]
    (content,) = EventAccumulator(str(path)).Reload().PluginTagToContent("hparams").values()
    settings = parse_session_start_info_plugin_data(content).hparams
    assert (settings["radius"].number_value, settings["x"].string_value) == (8, "y")


def test_update_event_files_follows_the_labels_and_trials_of_the_sweep(working_directory):
    store = ResultStore("results")
    store_sweep(store, radius=[0, 1])
    update_event_files(store)
    trials = store_sweep(store, radius=1, seed=[0, 1])
    update_event_files(store)
    names = [f"seed={seed} {trial.id[:6]}" for seed, trial in enumerate(trials)]
    assert read_tensorboard_curves(store.path) == dict.fromkeys(names, EXPECTED_BITS)
    paths = sorted(store.path.glob("tensorboard/*/*"))
    update_event_files(store)
    assert sorted(store.path.glob("tensorboard/*/*")) == paths


def test_update_event_files_only_warns_if_it_cannot_write(working_directory, caplog):
    store_sweep(store := ResultStore("results"), radius=0)
    (store.path / "tensorboard").touch()
    update_event_files(store)
    assert "failed to write TensorBoard's event files" in caplog.text
