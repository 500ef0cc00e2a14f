"""The environment variables that configure MLflow and W&B, and the secrets among them."""

import os
import re
from collections.abc import Collection

_PUBLIC_VARIABLES = {
    "mlflow": ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_DISABLE_TELEMETRY"),
    "wandb": (
        "WANDB_PROJECT",
        "WANDB_ENTITY",
        "WANDB_MODE",
        "WANDB_BASE_URL",
        "WANDB_ERROR_REPORTING",
    ),
}
_SECRET_VARIABLES = ("WANDB_API_KEY", "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")


def get_public_variables(trackers: Collection[str]) -> dict[str, str]:
    """Return the variables of `trackers` that a job inherits. Ray logs them, so none is secret."""
    names = (name for tracker in trackers for name in _PUBLIC_VARIABLES[tracker])
    return {
        name: _URL_CREDENTIALS.sub("", os.environ[name]) for name in names if name in os.environ
    }


def describe_error(error: BaseException) -> str:
    """Return the type and message of `error` on one line, without credentials."""
    text = _URL_CREDENTIALS.sub("", f"{type(error).__name__}: {error}")
    for secret in filter(None, map(os.environ.get, _SECRET_VARIABLES)):
        text = text.replace(secret, "***")
    return " ".join(text.split()).rstrip(".")
