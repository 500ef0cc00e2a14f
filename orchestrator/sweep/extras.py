"""Check that the optional packages of a sweep's `searcher` and `tracking` can be used."""

import importlib.util
import os

from chainsets.errors import InputError
from orchestrator.sweep.plan import Plan


def check_extras(plan: Plan, machine: str = "this machine") -> None:
    """Raise `InputError` if `machine`, which drives the trials, lacks a package or its settings."""
    extras = dict.fromkeys(plan.tracking, "tracking") | (
        {"optuna": "searcher"} if plan.searches else {}
    )
    if missing := [name for name in extras if importlib.util.find_spec(name) is None]:
        keys = " and ".join(f"{extras[name]}: {name}" for name in missing)
        raise InputError(
            f"{keys}: not installed on {machine}; run `pip install '.[{','.join(missing)}]'` in "
            "its clone of torsweep"
        )
    if "mlflow" in plan.tracking and not os.environ.get("MLFLOW_TRACKING_URI"):
        raise InputError(
            "tracking: mlflow needs a server; set MLFLOW_TRACKING_URI, for example to "
            "http://127.0.0.1:5000"
        )
