"""Load a predictor from bundled models, model directories, trials or results directories."""

from collections.abc import Sequence
from pathlib import Path

from chainsets.common.filesystem import resolve_user_path
from chainsets.errors import InputError
from trainables.inference.predictor import Predictor
from trainables.inference.serialization import (
    BUNDLED_DIRECTORY,
    METADATA_FILE,
    ModelArtifact,
    read_model,
)

Models = str | Path | Sequence[str | Path]


def load_predictor(
    model: Models = "sequence",
    *,
    trust_code: bool = False,
    language_model: str | Path | None = None,
    keep_embeddings: bool = False,
    device: str = "cpu",
) -> Predictor:
    """Load a model or an ensemble, to reuse it in several calls of `predict`.

    Args:
        model: A bundled model (`sequence`, `profile` or `esm2`), a directory from `pack_model`, a
            trial (`RESULTS/trials/ID`), or a results directory whose trials differ only in seed and
            angle. A list, or a comma-separated string, is an ensemble. Trials are not calibrated.
        trust_code: Whether to import the modules that the model's settings name as
            `module:attribute`. Importing a module runs it.
        language_model: A directory to load the language model from, instead of its stored name.
        keep_embeddings: Whether to write computed embeddings to the cache.
        device: `cpu`, `gpu`, or `auto` for a GPU if one is usable.

    Returns:
        A predictor that averages the distributions of all the models.

    Raises:
        InputError: If a model is missing, corrupt or incompatible, or requires `trust_code`, or
            `device` is not available.
    """
    names = [model] if isinstance(model, str | Path) else list(model)
    if not names:
        raise InputError(f"`model` is empty; {_describe_choices()}")
    if trust_code:
        from orchestrator.sweep.plan import add_working_directory_to_path

        add_working_directory_to_path()
    directories = dict.fromkeys(path for name in names for path in _resolve_directories(name))
    return Predictor(
        ",".join(map(str, names)),
        [member for directory in directories for member in _read_members(directory, trust_code)],
        language_model=resolve_user_path(language_model) if language_model else None,
        keep_embeddings=keep_embeddings,
        device=device,
    )


def list_bundled_models() -> list[str]:
    """Return the names of the models that are installed with torsweep."""
    return sorted(path.parent.name for path in BUNDLED_DIRECTORY.glob(f"*/{METADATA_FILE}"))


def _resolve_directories(name: str | Path) -> list[Path]:
    if name in list_bundled_models():
        return [BUNDLED_DIRECTORY / name]
    if name and (path := resolve_user_path(name)).is_dir():
        return [path]
    if isinstance(name, str) and "," in name:
        return [path for part in name.split(",") for path in _resolve_directories(part.strip())]
    raise InputError(f"{name}: no such model; {_describe_choices()}")


def _read_members(directory: Path, trust_code: bool) -> list[ModelArtifact]:
    if (directory / METADATA_FILE).exists():
        return [read_model(directory, trust_code=trust_code)]

    from orchestrator.prediction.trials import find_trial_directories, read_trial

    if trials := find_trial_directories(directory):
        return [read_trial(trial, trust_code=trust_code) for trial in trials]
    raise InputError(f"{directory}: contains no model or trial; {_describe_choices()}")


def _describe_choices() -> str:
    return f"expected {', '.join(list_bundled_models())}, a model directory or RESULTS/trials/ID"
