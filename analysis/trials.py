"""The input of the analyses: a sweep's trials, their settings, and the dataset."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from chainsets.errors import InputError
from chainsets.residues import compute_chain_offsets, encode_classes, get_scored_angles
from chainsets.targets import expand_joint, get_target
from chainsets.trial_result import EpochMetrics, TrialSummary

if TYPE_CHECKING:
    import pandas as pd

type Status = Literal["done", "failed", "missing", "pruned"]
"""A `pruned` trial was stopped early by a scheduler: it has a curve, but no scores."""

type ResidueScorer = Callable[[Trial], pa.Table]
"""Runs a finished trial's network with torch, and returns `chainsets.scores.RESIDUE_SCORES`."""


class TrialSettings(dict[str, Any]):
    """A trial's stored settings, with typed attributes for those that the analyses interpret.

    Keys are for code that handles any axis, including those of a user's model, whose class is not
    imported to make a report. The attributes are documented in `trainables.settings.Settings`,
    except for these:

    Attributes:
        angle: The name of any target, so that all targets lie on one axis.
        angles: The names of the predicted targets: `("phi", "psi")` for `joint`, else `(angle,)`.
        is_categorical: Whether the target has classes, and not degrees.
        radius: The window radius in residues; None if the model has no `radius` setting.
        fold_count: The setting `folds`; None without cross-validation.
        has_window: Whether a setting, `radius` or `dilations`, limits the receptive field.
        has_auxiliary_heads: Whether the model has the `auxiliary` setting.
        uses_language_model: Whether the input includes embeddings from `language_model`.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.model: str = values["model"]
        self.input: str = values["input"]
        self.language_model: str = values.get("language_model", "")
        self.angle: str = values["angle"]
        self.head: str = values.get("head", "bins")
        self.coupling: bool = values["coupling"]
        self.resolution: float = values["resolution"]
        self.seed: int = values.get("seed", 0)
        self.train_chains: int = values["train_chains"]
        self.where: str | None = values.get("where")
        self.validation: str = values.get("validation", "all")
        self.smoothing: float = values["smoothing"]
        self.max_epochs: int = values["max_epochs"]
        self.schedule: str = values.get("schedule", "constant")
        self.angles = expand_joint(self.angle)
        self.is_categorical = not get_target(self.angles[0]).is_angle
        self.radius: int | None = values.get("radius")
        self.fold_count: int | None = values.get("folds")
        self.has_window = "radius" in values or "dilations" in values
        self.has_auxiliary_heads = "auxiliary" in values
        self.uses_language_model = "esm2" in self.input.split("+")


@dataclass(frozen=True, eq=False, repr=False)
class Trial:
    """One trial of a sweep, whether or not it has run.

    Attributes:
        id: The hash of its settings and data.
        settings: All settings of its model, including defaults.
        status: `done`, `pruned`, `failed` or `missing`.
        weights: The number of trainable parameters.
        reach: The radius of the receptive field in residues; None for the whole chain.
        summary: Scalar results; empty unless the trial is done or pruned.
        curve: The learning curve, with one row per epoch.
        error: The cause of a failure.
        scores: If done, a function that reads its `chainsets.scores.SCORES` table.
        marginals: If done, a function that reads its training counts by angle, of shape (bins,),
            or (bins, bins) for `joint`.
        comparison_group: In a tuning sweep, a key that is equal for trials whose validation
            bits are comparable.
        folds: Empty, unless this is the pooled trial of a cross-validation, as in a `Study`. That
            has the scores of all its folds, and the learning curve of the first.
    """

    id: str
    settings: TrialSettings
    status: Status
    weights: int
    reach: int | None
    summary: TrialSummary = field(default_factory=TrialSummary)
    curve: Sequence[EpochMetrics] = ()
    error: str | None = None
    scores: Callable[[], pa.Table] | None = None
    marginals: Callable[[], Mapping[str, Any]] | None = None
    comparison_group: str | None = None
    folds: tuple[Trial, ...] = ()

    @property
    def stored_trials(self) -> tuple[Trial, ...]:
        """The folds of a pooled trial, or else the trial itself."""
        return self.folds or (self,)

    @property
    def unfiltered_valid_bits(self) -> float | None:
        """The bits on all validation chains, including leaked ones; None without an epoch."""
        return self.summary.valid_bits if self.summary.epochs else None

    def to_dict(self) -> dict[str, Any]:
        """Return the id, settings, status, parameter count, summary and error as a flat row."""
        row = {"id": self.id, **self.settings, "status": self.status, "weights": self.weights}
        return row | self.summary.model_dump() | {"error": self.error}

    def __repr__(self) -> str:
        return f"Trial(id={self.id!r}, model={self.settings.model!r}, status={self.status!r})"


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The trials that a results directory's sweep currently defines.

    Attributes:
        name: The name of the sweep.
        trials: Its trials, including those that have not finished.
        dataset: The dataset; None if its file is missing or changed, in which case the analyses
            that need only scores still run. With `folds`, its splits are those of the first fold.
        dataset_name: The dataset's name in the sweep file.
        fingerprint: The digest of the dataset's contents.
        versions: The version of each library that trained the trials.
        cache: A directory for slow results that depend only on the dataset.
        close_relatives: The leaked evaluation chains, from
            `chainsets.splits.leakage.find_close_relatives`; None if they are unknown.
        residue_scorer: The analyses' only access to torch. Without it, breakdowns by per-residue
            labels and of trials with `where` raise `InputError`.
        replication: Whether the report grades the paper's claims and cites its tables and figures.
        effect_size: The difference in bits for which sample sizes are computed; None for 0.005.
    """

    name: str
    trials: Sequence[Trial]
    dataset: pa.Table | None
    dataset_name: str
    fingerprint: str
    versions: Mapping[str, str]
    cache: Path
    close_relatives: Mapping[str, str] | None = None
    residue_scorer: ResidueScorer | None = None
    replication: bool = False
    effect_size: float | None = None

    @property
    def fold_count(self) -> int | None:
        """The number of cross-validation folds; None if the trials use the dataset's splits."""
        return self.trials[0].settings.fold_count if self.trials else None

    def require_dataset(self) -> pa.Table:
        """Return `dataset`, or raise `InputError` if it is missing or changed."""
        if self.dataset is None:
            problem = f"The dataset {self.dataset_name} has moved or changed"
            raise InputError(f"{problem}; restore it, or run the sweep again")
        return self.dataset

    def compute_residue_scores(self, trial: Trial) -> pa.Table:
        """Run a finished trial's network on the dataset, which imports torch and takes seconds.

        Args:
            trial: An element of `trials` with the status `done`.

        Returns:
            One row per scored residue and angle, with the columns `id`, `split`, `angle`,
            `position` (from 0), `loss` and `reference_loss` (nats), `predicted` (the center of the
            most probable bin), `observed` (the true angle) and `amino_acid`. Angles are in degrees,
            and NaN where `angle` is `joint`. A categorical target has class indices instead. Leaked
            evaluation chains are included.
        """
        scores = self.run_residue_scorer(trial)
        dataset, indices = self.require_dataset(), self.get_residue_indices(scores)
        observed = np.full(len(scores), np.nan, np.float32)
        for angle in trial.settings.angles:
            is_angle = pc.equal(scores["angle"], angle).to_numpy()
            if trial.settings.is_categorical:
                observed[is_angle] = encode_classes(dataset, get_target(angle))[indices[is_angle]]
            else:
                observed[is_angle] = get_scored_angles(dataset, angle)[indices[is_angle]]
        letters = np.frombuffer("".join(dataset["sequence"].to_pylist()).encode(), "S1")
        amino_acids = pa.array(letters[indices]).cast(pa.string())
        return scores.append_column("observed", [observed]).append_column("amino_acid", amino_acids)

    def run_residue_scorer(self, trial: Trial) -> pa.Table:
        """Return `compute_residue_scores(trial)` without the columns that come from the dataset."""
        if trial.status != "done":
            raise InputError(f"Trial {trial.id} has status={trial.status!r}, expected 'done'")
        if self.residue_scorer is None:
            raise InputError("Results has residue_scorer=None; read it with load_results")
        if trial.folds:
            return pool_fold_scores(map(self.run_residue_scorer, trial.folds))
        return self.residue_scorer(trial)

    def get_residue_indices(self, scores: pa.Table) -> NDArray[np.intp]:
        """Return the index in the dataset's concatenated residues of each `id` and `position`."""
        dataset = self.require_dataset()
        rows = pc.index_in(scores["id"], dataset["id"]).to_numpy()
        return np.asarray(compute_chain_offsets(dataset)[rows] + scores["position"].to_numpy())

    def to_pandas(self) -> pd.DataFrame:
        """Return one row per trial: its id, settings, status, parameter count, summary and error.

        `valid_bits` is as stored, on all validation chains. `Study.to_pandas` has the test scores.
        """
        import pandas as pd

        return pd.DataFrame([trial.to_dict() for trial in self.trials])

    def __repr__(self) -> str:
        counts = dict(Counter(trial.status for trial in self.trials))
        return f"Results(name={self.name!r}, dataset={self.dataset_name!r}, trials={counts})"


def pool_fold_scores(fold_scores: Iterable[pa.Table]) -> pa.Table:
    """Concatenate the scores of folds, with each chain at most once in each split.

    The folds' evaluation chains are disjoint. A training chain keeps its rows of the first fold.
    """
    tables, pooled_ids = [], pa.array([], pa.string())
    for scores in fold_scores:
        is_train = pc.field("split") == "train"
        tables.append(scores.filter(~(is_train & pc.field("id").isin(pooled_ids))))
        pooled_ids = pa.concat_arrays([pooled_ids, tables[-1].filter(is_train)["id"].unique()])
    return pa.concat_tables(tables).combine_chunks()
