"""Score models and other tools' predictions against known angles."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from analysis.evaluation.ground_truth import read_ground_truth
from analysis.evaluation.inputs import GroundTruth, MethodPredictions
from analysis.evaluation.matching import match_predictions
from analysis.evaluation.predictions_file import (
    parse_arrow_table,
    read_prediction_directory,
    read_predictions,
)
from analysis.evaluation.relatives import assign_families, find_training_relatives
from analysis.evaluation.scores import CONSTANT, Evaluation
from analysis.evaluation.summary import chapter, residue_table
from chainsets.building import list_dataset_inputs
from chainsets.building.log import Log
from chainsets.common import overwrite
from chainsets.common.filesystem import (
    escape_file_name,
    get_cache_directory,
    require_writable,
    resolve_user_path,
)
from chainsets.errors import InputError
from chainsets.fasta import FastaRecord, read_fasta
from chainsets.outputs.delimited import format_delimited
from orchestrator.results.manifest import MANIFEST_FILE

Paths = str | Path | Sequence[str | Path]
type Predictions = str | Path | pa.Table

_RESIDUES_FILE = "residues.csv"


def evaluate(
    truth: Paths,
    out: str | Path | None = None,
    *,
    models: Paths = (),
    predictions: Paths | Mapping[str, Predictions] = (),
    split: str | None = None,
    profiles: str | Path | None = None,
    against: str | Path | None = None,
    chains: Sequence[str] = (),
    keys: Mapping[str, Any] | None = None,
    trust_code: bool = False,
    language_model: str | Path | None = None,
    device: str = "cpu",
    quiet: bool = False,
) -> Evaluation:
    """Score models and other tools' predictions against known angles.

    All methods are scored on the same residues: those with a true angle and a prediction from every
    method that predicts that angle.

    Args:
        truth: One dataset, or any number of structure files, directories and angle-label files.
        out: A directory for `report.html`, its tables and figures, and `residues.csv`. Only an
            earlier evaluation is replaced.
        models: The models to run, each a name or a path that `load_predictor` accepts. If neither
            `models` nor `predictions` is set, the bundled model `sequence` is scored.
        predictions: Files or directories in the format of `predict` or of another predictor, or a
            mapping from method names to such paths or to Arrow tables. Angles are in degrees.
        split: The split of a dataset to score: `train`, `valid`, `test` (the default) or `all`.
        profiles: A directory of profiles or alignments, for models that require them.
        against: A FASTA file of the training chains of `predictions`. Chains that are related to
            them are listed, and `Evaluation.unseen` excludes them.
        chains: The ids of the chains to plot in `out`. The default is the chain of median error.
        keys: Recipe keys for reading structures, such as `{"dssp": "mkdssp"}`.
        trust_code: Whether a model may import the modules that its settings name.
        language_model: A directory to load the language model from, instead of its stored name.
        device: Where `models` run: `cpu`, `gpu`, or `auto` for a GPU if one is usable.
        quiet: Whether to suppress progress output.

    Returns:
        The scores with bootstrap confidence intervals. `to_pandas()` gives them as a table.

    Raises:
        InputError: If an input is invalid, or the methods have no scored residue in common.
    """
    log, sources, keys = Log(quiet), _to_list(truth), keys or {}
    out, profiles, against = (
        None if path is None else resolve_user_path(path) for path in (out, profiles, against)
    )
    if not isinstance(predictions, Mapping):
        predictions = _assign_method_names(_to_list(predictions))
    if out is not None:
        _check_output(out, sources, [*predictions.values(), against, *keys.values()])
    model_names = list(map(str, _to_list(models))) or ([] if predictions else ["sequence"])
    _check_unique_names([*model_names, *predictions])
    training = {escape_file_name(against.name): read_fasta(against)} if against else {}
    predictors = {}
    if model_names:  # These modules import torch.
        from orchestrator.prediction.evaluation import predict_ground_truth, select_model_inputs
        from orchestrator.prediction.models import load_predictor

        predictors = {
            escape_file_name(name): load_predictor(
                name,
                trust_code=trust_code,
                language_model=language_model,
                keep_embeddings=True,
                device=device,
            )
            for name in model_names
        }
    columns = [column for predictor in predictors.values() for column in predictor.columns]
    ground_truth = read_ground_truth(sources, split, keys, columns, log)
    _check_chain_ids(chains, ground_truth.ids, ground_truth.name)
    external = [_read_method(name, source, ground_truth) for name, source in predictions.items()]
    inputs = {n: select_model_inputs(p, ground_truth, profiles) for n, p in predictors.items()}

    methods = []
    for name, predictor in predictors.items():
        with log.report_progress(f"Predicting with {name}") as progress:
            method = predict_ground_truth(name, predictor, inputs.pop(name), ground_truth, progress)
        if (table := predictor.load_training_chains()) is not None:
            training[name] = [FastaRecord(row["id"], row["sequence"]) for row in table.to_pylist()]
        else:
            note = f"The dataset of {name} has moved or changed; its training chains are unknown."
            method = replace(method, notes=[*method.notes, note])
        methods.append(method)
    evaluation = _build_evaluation(ground_truth, [*methods, *external], training, log)
    _check_chain_ids(chains, evaluation.chains, "the scored chains")
    if out is not None:
        _write_output(evaluation, chains, out)
    return evaluation


def _build_evaluation(
    truth: GroundTruth,
    methods: Sequence[MethodPredictions],
    training: Mapping[str, Sequence[FastaRecord]],
    log: Log,
) -> Evaluation:
    """Return the evaluation, after searching for families and for relatives of training chains."""
    evaluation = Evaluation(truth, methods)
    if not all(evaluation.scored_masks.keys() & method.angles for method in methods):
        raise InputError(
            f"{truth.name}: no residue has a true angle and a prediction from each of "
            f"{', '.join(evaluation.names)}; check that they cover the same chains, and that "
            "the truth is not masked as a predicted model (pass predicted=false with `keys`)"
        )
    cache_directory, relatives = get_cache_directory() / "relatives", {}
    for name, records in training.items():
        with log.report_progress(f"Searching the training chains of {name}") as progress:
            relatives[name] = find_training_relatives(truth, records, cache_directory, progress)
    with log.report_progress("Searching for families") as progress:
        families = assign_families(truth, cache_directory, progress)
    return replace(evaluation, families=families, relatives=relatives)


def _read_method(name: str, source: Predictions, truth: GroundTruth) -> MethodPredictions:
    if isinstance(source, pa.Table):
        return match_predictions(name, parse_arrow_table(source, name), truth)
    path = resolve_user_path(source)
    rows = read_prediction_directory(path) if path.is_dir() else read_predictions(path)
    return match_predictions(name, rows, truth)


def _to_list(paths: Paths) -> list[str | Path]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def _assign_method_names(paths: Sequence[str | Path]) -> dict[str, Predictions]:
    """Name each method after its file name, or after its path if the file name is not unique."""
    _check_unique_names(list(map(str, paths)))
    counts = Counter(Path(path).name for path in paths if Path(path).name)
    return {
        escape_file_name(Path(path).name if counts[Path(path).name] == 1 else str(path)): path
        for path in paths
    }


def _check_unique_names(names: Sequence[str]) -> None:
    for name, count in Counter([*names, CONSTANT]).items():
        if count > 1:
            raise InputError(f"{name}: two methods have this name; pass each once, or rename one")


def _check_chain_ids(requested: Sequence[str], available: Sequence[str], source: str) -> None:
    if missing := set(requested) - set(available):
        suggestion = [*get_close_matches(min(missing), available, 1), available[0]][0]
        raise InputError(f"`chains` {min(missing)}: no such id in {source}; try {suggestion}")


def _check_output(out: Path, sources: Sequence[str | Path], arguments: Iterable[object]) -> None:
    """Raise `InputError` if `out` is unwritable, or an input or other data would be lost."""
    require_writable(out, f"`out` {out}")
    published = overwrite.read_published_names(out.resolve())
    names = (*overwrite.PAGE_NAMES, _RESIDUES_FILE, MANIFEST_FILE)
    overwrite.check_output_directory(out, "evaluate", names, lambda _: _RESIDUES_FILE in published)
    paths = (resolve_user_path(value) for value in arguments if isinstance(value, str | Path))
    inputs = chain(chain.from_iterable(map(list_dataset_inputs, sources)), paths)
    overwrite.check_not_input([out / name for name in published], inputs)


def _write_output(evaluation: Evaluation, chain_ids: Sequence[str], out: Path) -> None:
    from analysis.report.renderers.directory import write_chapters

    residues = format_delimited(residue_table(evaluation), ",")
    write_chapters([chapter(evaluation, chain_ids)], out, {_RESIDUES_FILE: residues})
