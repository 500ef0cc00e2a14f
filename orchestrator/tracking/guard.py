"""Isolate a run from the exceptions of a Tune callback."""

import logging
from collections.abc import Callable
from typing import Any

from ray.tune import Callback
from ray.tune.experiment import Trial

from orchestrator.tracking.environment import describe_error

logger = logging.getLogger(__name__)


def _forward_hook(name: str) -> Callable[..., None]:
    return lambda self, **arguments: self.call_hook(name, arguments)


class GuardedCallback(Callback):
    """Passes plain results to a callback, and turns its exceptions into one warning per hook.

    A trial's error reaches Tune as a result, so that its worker survives. The callback receives
    `on_trial_error` instead, and therefore only results that have metrics.
    """

    def __init__(self, callback: Callback) -> None:
        self._callback = callback
        self._failed_hooks: set[str] = set()
        self._failed_attempt_ids: set[str] = set()

    setup = _forward_hook("setup")
    on_step_begin = _forward_hook("on_step_begin")
    on_step_end = _forward_hook("on_step_end")
    on_trial_start = _forward_hook("on_trial_start")
    on_trial_error = _forward_hook("on_trial_error")
    on_experiment_end = _forward_hook("on_experiment_end")

    def on_trial_result(  # type: ignore[override]
        self, *, trial: Trial, result: dict[str, Any], **arguments: Any
    ) -> None:
        if "epoch" in result:
            self.call_hook("on_trial_result", {"trial": trial, "result": result, **arguments})
        else:
            self._failed_attempt_ids.add(trial.trial_id)

    def on_trial_complete(self, *, trial: Trial, **arguments: Any) -> None:  # type: ignore[override]
        hook = (
            "on_trial_error" if trial.trial_id in self._failed_attempt_ids else "on_trial_complete"
        )
        self.call_hook(hook, {"trial": trial, **arguments})

    def call_hook(self, name: str, arguments: dict[str, Any]) -> None:
        """Call the callback's method `name`, unless its `setup` has failed."""
        if "setup" in self._failed_hooks:
            return
        try:
            getattr(self._callback, name)(**arguments)
        except Exception as error:
            if name not in self._failed_hooks:
                self._failed_hooks.add(name)
                message = "warning: %s.%s raised %s. Training continues."
                logger.warning(message, type(self._callback).__name__, name, describe_error(error))
