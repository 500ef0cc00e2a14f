"""The cost of tracking for each trial, with a real MLflow server and offline W&B.

`python -m tests.benchmarks.bench_tracking` replays trials of 30 epochs, reported in three steps,
through the callbacks of a run. The delay is the time that they take on Tune's thread.
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

from orchestrator.cluster.connection import connect_to_cluster
from orchestrator.results.store import ResultStore
from tests.tracking import NO_TELEMETRY_VARIABLES, start_mlflow_server
from trainables.networks.stack_settings import WindowSettings

TRIAL_COUNTS = {"tensorboard": 200, "mlflow": 40, "wandb": 4}
STEP_COUNT, EPOCHS_PER_STEP = 3, 10


def replay_trial(callback, index):
    """Return the wall time spent in `callback`."""
    settings = WindowSettings(seed=index).model_dump(mode="json")
    config = {"id": f"{index:016x}", "label": f"seed={index}", "settings": settings}
    trial = SimpleNamespace(trial_id=str(index), config=config)
    row = {"valid_bits": 0.5, "train_loss": 2.5, "train_seconds": 0.1}
    epochs = [row | {"epoch": epoch + 1} for epoch in range(STEP_COUNT * EPOCHS_PER_STEP)]
    steps = [epochs[start:][:EPOCHS_PER_STEP] for start in range(0, len(epochs), EPOCHS_PER_STEP)]
    results = [("on_trial_result", {"result": s[-1] | {"new_epochs": s}}) for s in steps]
    seconds = 0
    for hook, arguments in [("on_trial_start", {}), *results, ("on_trial_complete", {})]:
        start = time.perf_counter()
        getattr(callback, hook)(iteration=0, trials=[], trial=trial, **arguments)
        seconds += time.perf_counter() - start
    return seconds


def measure_tracker(name, directory):
    with ExitStack() as stack:
        if name == "mlflow":
            os.environ["MLFLOW_TRACKING_URI"] = stack.enter_context(start_mlflow_server(directory))
        if name == "wandb":
            stack.enter_context(connect_to_cluster("local", "cpu", []))
        from orchestrator.tracking.guard import GuardedCallback
        from orchestrator.tracking.tensorboard import TensorBoardCallback
        from orchestrator.tracking.trackers import open_tracker

        count = TRIAL_COUNTS[name]
        with ExitStack() as tracker:
            if name == "tensorboard":
                callback = TensorBoardCallback(ResultStore(directory))
            else:
                (callback,) = tracker.enter_context(open_tracker(name, "benchmark", directory))
            guard, cpu_start = GuardedCallback(callback), time.process_time()
            delay = sum(replay_trial(guard, index) for index in range(count))
            end = time.perf_counter()
        cpu, wait = time.process_time() - cpu_start, time.perf_counter() - end
    print(
        f"| {name} | {count} | {delay / count * 1e3:.2f} ms | {cpu / count * 1e3:.1f} ms ", end=""
    )
    print(f"| {wait:.1f} s |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trackers", nargs="+", choices=TRIAL_COUNTS, default=list(TRIAL_COUNTS))
    os.environ.update(NO_TELEMETRY_VARIABLES, WANDB_MODE="offline")
    names = parser.parse_args().trackers
    print("| tracker | trials | delay per trial | driver's CPU per trial | wait after the last |")
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            measure_tracker(name, Path(directory))


if __name__ == "__main__":
    main()
