"""Run a model or an ensemble on chains. `predict` and `evaluate` share this code."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from chainsets.bins import count_bins, estimate_marginal
from chainsets.common.arrays import from_strings
from chainsets.common.checksums import compute_checksum
from chainsets.common.parallel import map_in_threads
from chainsets.common.progress import ProgressCallback
from chainsets.errors import InputError
from chainsets.residues import compute_chain_offsets
from chainsets.targets import PHI_PSI
from trainables.backends.cpu import raise_malloc_threshold
from trainables.backends.cuda.device import resolve_device
from trainables.embeddings.columns import Embeddings
from trainables.heads.prediction import compute_bin_errors, decode_bin_errors
from trainables.inference import batching, sequences, serialization
from trainables.inference.bins import convert_bins
from trainables.inference.joint import JointDistribution
from trainables.inference.predictions import ChainPrediction, FloatArray
from trainables.inference.serialization import WEIGHTS_FILE, ModelArtifact, Temperatures
from trainables.model import Model

BLOCK_RESIDUE_COUNT = 50_000
"""The approximate number of residues that are held in memory at a time."""

_MIN_PROBABILITY = 1e-20
"""Keeps log-losses finite, and avoids slow subnormal arithmetic."""

_is_size_equivalent: dict[tuple[int, int], bool] = {}
"""By model checksum and batch size: whether this process computes the bits of a full batch."""

_bundled_models: dict[int, Model] = {}
"""By model checksum. Building a bundled model takes as long as predicting one protein."""

_Fields = tuple[dict[str, FloatArray], ...]
"""The angles, errors, probabilities and labels of one batch, including its padding."""


class _MemberOutput(NamedTuple):
    """The calibrated output of one ensemble member for one batch."""

    probabilities: dict[str, Tensor]
    points: dict[str, Tensor]
    labels: dict[str, Tensor]


class Predictor:
    """A model or an ensemble that is ready to predict. Create one with `load_predictor`.

    An ensemble averages each distribution and label over the members that predict it.

    Args:
        name: The name in messages.
        members: The trained networks.
        language_model: A directory to load the language model from, instead of its stored name.
        keep_embeddings: Whether to write computed embeddings to the cache.
        device: `cpu`, `gpu` or `auto`.

    Attributes:
        angles: The names of the predicted angles.
        resolution: The bin width in degrees, which is the smallest among the members.
        columns: The input columns that are required in addition to `id` and `sequence`.
        device: The torch device that runs the networks, "cpu" or "cuda".
    """

    def __init__(
        self,
        name: str,
        members: Sequence[ModelArtifact],
        *,
        language_model: str | Path | None = None,
        keep_embeddings: bool = False,
        device: str = "cpu",
    ) -> None:
        self.name, self.members, self.device = name, members, resolve_device(device)
        trials = [member.settings for member in members]
        self.angles = tuple(sorted({angle for trial in trials for angle in trial.angles}))
        self.resolution = min(trial.resolution for trial in trials)
        self.columns = tuple(sorted({key for trial in trials for key in trial.input_type.columns}))
        self._embeddings = Embeddings(trials, keep=keep_embeddings, model_directory=language_model)
        self._embeddings.check()
        self._models = [_get_model(member, self.device) for member in members]
        can_batch = all(trial.is_batch_invariant for trial in trials)
        self._batch_size = batching.BATCH_RESIDUE_COUNT if can_batch else 0

    def __repr__(self) -> str:
        return f"Predictor({self.name!r}, angles={self.angles}, members={len(self.members)})"

    @cached_property
    def marginals(self) -> dict[str, NDArray[np.float64]]:
        """The distribution of each angle over the training residues, with shape (bin_count,)."""
        marginals = {}
        for angle in self.angles:
            counts = [member.counts[angle] for member in self.members if angle in member.counts]
            parts = list(map(torch.from_numpy, map(estimate_marginal, counts)))
            marginals[angle] = self._mix_distributions(parts).numpy()
        return marginals

    @cached_property
    def _marginal_errors(self) -> dict[str, NDArray[np.float64]]:
        marginals = self.marginals.items()
        return {angle: compute_bin_errors(torch.from_numpy(p)).numpy() for angle, p in marginals}

    def load_training_chains(self) -> pa.Table | None:
        """Return `id`, `split` and `sequence` of the training and validation chains.

        Returns None if a member is a trial whose dataset has moved or changed.
        """
        tables = [member.load_training_chains() for member in self.members]
        if any(table is None for table in tables):
            return None
        keys = ["id", "split", "sequence"]
        return pa.concat_tables(tables).group_by(keys, use_threads=False).aggregate([])

    def predict(
        self, table: pa.Table, progress: ProgressCallback | None = None
    ) -> Iterator[ChainPrediction]:
        """Yield the prediction for each row of `table`, in order.

        On a CPU, a chain's output is bitwise independent of the other chains and of the number of
        threads, because each thread runs a whole batch of a fixed shape. On a GPU it is repeatable
        for the same `table`, but the other chains may change its last bits.

        Args:
            table: One row per chain, with `id`, `sequence` and `self.columns`.
            progress: Called with the finished and total numbers of residues.
        """
        self._check_columns(table)
        raise_malloc_threshold()
        offsets, start = compute_chain_offsets(table), 0

        def report_progress(done_count: int, _: int = 0) -> None:
            if progress:
                progress(int(offsets[start]) + done_count, int(offsets[-1]))

        while start < len(table):
            end = min(len(table), int(offsets.searchsorted(offsets[start] + BLOCK_RESIDUE_COUNT)))
            yield from self._predict_block(self._embeddings.add(table[start:end], report_progress))
            start = end
            report_progress(0)

    def _check_columns(self, table: pa.Table) -> None:
        for name in self.columns if len(table) else ():
            if name not in table.column_names or table[name].null_count:
                row = table[name].to_pylist().index(None) if name in table.column_names else 0
                raise InputError(f"{self.name} requires {name}, but {table['id'][row]} has none")

    def _predict_block(self, block: pa.Table) -> list[ChainPrediction]:
        texts = block["sequence"].to_pylist()
        # A batch runs once per substitution, so all its chains need the same number of them.
        keys = list(map(sequences.count_substitutions, texts))
        batches = batching.pack_fixed_size_batches(list(map(len, texts)), keys, self._batch_size)
        predict_batch = partial(self._predict_batch, block, can_shrink=len(batches) == 1)
        thread_count, predictions = torch.get_num_threads(), dict[int, ChainPrediction]()
        try:
            if len(batches) == 1:
                predictions = predict_batch(batches[0])
            else:
                for part in map_in_threads(predict_batch, batches, thread_count):
                    predictions |= part
        finally:
            torch.set_num_threads(thread_count)
        return [predictions[row] for row in range(len(block))]

    @torch.inference_mode()
    def _predict_batch(
        self, block: pa.Table, rows: list[int], *, can_shrink: bool
    ) -> dict[int, ChainPrediction]:
        torch.set_num_threads(1)
        chains = [block.slice(row, 1) for row in rows]
        texts = [chain["sequence"][0].as_py() for chain in chains]
        weights = sequences.compute_marginal_weights(texts)
        size = batching.round_up_size(len(weights))
        if can_shrink and size < self._batch_size and self.device == "cpu":
            fields = self._compute_small_batch(chains, weights, size)
        else:
            fields = self._compute_fields(chains, weights, self._batch_size)
        if self.angles == PHI_PSI:
            fields += (JointDistribution(fields[2], texts).summarize(),)
        predictions, end = {}, 0
        for row, chain, sequence in zip(rows, chains, texts, strict=True):
            name = chain["id"][0].as_py()
            start, end = end, end + len(sequence)
            slices = ({key: array[start:end] for key, array in field.items()} for field in fields)
            predictions[row] = ChainPrediction(name, sequence, weights[start:end] > 0, *slices)
        return predictions

    def _compute_small_batch(
        self, chains: list[pa.Table], weights: FloatArray, size: int
    ) -> _Fields:
        """Pad to only `size` rows, if the first such batch had exactly the bits of a full one."""
        key = self._checksum, size
        if _is_size_equivalent.get(key):
            return self._compute_fields(chains, weights, size)
        full = self._compute_fields(chains, weights, self._batch_size)
        if key not in _is_size_equivalent:
            pairs = zip(self._compute_fields(chains, weights, size), full, strict=True)
            _is_size_equivalent[key] = all(
                np.array_equal(actual[name], expected[name][:size])
                for actual, expected in pairs
                for name in actual
            )
        return full

    @cached_property
    def _checksum(self) -> int:
        return hash(tuple(map(_hash_artifact, self.members)))

    def _compute_fields(self, chains: list[pa.Table], weights: FloatArray, size: int) -> _Fields:
        outputs = [
            _run_member(member, model, chains, size, self.device)
            for member, model in zip(self.members, self._models, strict=True)
        ]
        return self._decode_outputs(outputs, weights)

    def _decode_outputs(
        self, outputs: list[_MemberOutput], marginal_weights: FloatArray
    ) -> _Fields:
        """Combine the outputs of the ensemble's members for one batch."""
        angles, errors, distributions, labels = {}, {}, {}, {}
        rows = np.flatnonzero(marginal_weights)
        for angle in self.angles:
            members = [output for output in outputs if angle in output.probabilities]
            mixture = self._mix_distributions([member.probabilities[angle] for member in members])
            points = members[0].points.get(angle) if len(members) == 1 else None
            bin_errors = compute_bin_errors(mixture)
            angles[angle], errors[angle] = map(Tensor.numpy, decode_bin_errors(bin_errors, points))
            distributions[angle] = values = mixture.numpy()
            if len(rows) and any(angle in member.temperatures for member in self.members):
                # Widen after decoding: the marginal would pull the angles away from the network's.
                marginal, weights = self.marginals[angle], marginal_weights[rows, None]
                values[rows] += weights * (marginal - values[rows])
                # Expected errors are linear in the distribution, so they mix in the same way.
                widened = bin_errors.numpy()[rows]
                widened += weights * (self._marginal_errors[angle] - widened)
                arguments = map(torch.from_numpy, (widened, angles[angle][rows]))
                errors[angle][rows] = decode_bin_errors(*arguments)[1].numpy()
        for label in {label for output in outputs for label in output.labels}:
            tensors = [output.labels[label] for output in outputs if label in output.labels]
            labels[label] = _average_tensors(tensors).numpy()
        return angles, errors, distributions, labels

    def _mix_distributions(self, distributions: list[Tensor]) -> Tensor:
        bin_count = count_bins(self.resolution)
        return _average_tensors([convert_bins(part, bin_count) for part in distributions])


def apply_temperature(log_probabilities: Tensor, temperatures: Temperatures | None) -> Tensor:
    """Return temperature-scaled probabilities with shape (residue_count, bin_count).

    Each residue's temperature is interpolated geometrically by its normalized entropy. With a
    single temperature, the expected errors of the most confident residues are 20% too large.
    """
    logits = log_probabilities.clamp(min=math.log(_MIN_PROBABILITY))
    if temperatures:
        entropy = -(logits.exp() * logits).sum(1, keepdim=True) / math.log(logits.shape[1])
        log_peaked, log_uniform = map(math.log, temperatures)
        logits = logits / (log_peaked + (log_uniform - log_peaked) * entropy).exp()
    return logits.softmax(1).clamp_(min=_MIN_PROBABILITY)


def _hash_artifact(artifact: ModelArtifact) -> int:
    return hash((repr(artifact.settings), compute_checksum(artifact.weights)))


def _get_model(artifact: ModelArtifact, device: str) -> Model:
    """Return the network of `artifact`. Predictors on the CPU share each bundled one."""
    if device != "cpu" or artifact.directory.parent != serialization.BUNDLED_DIRECTORY:
        return _build_model(artifact, device)
    if (key := _hash_artifact(artifact)) not in _bundled_models:
        _bundled_models[key] = _build_model(artifact, device)
    return _bundled_models[key]


def _build_model(artifact: ModelArtifact, device: str) -> Model:
    with torch.random.fork_rng(devices=[]):
        model = Model(artifact.settings)
    with serialization.translate_read_errors(artifact.directory / WEIGHTS_FILE):
        model.load_weights(artifact.weights)
        if not all(
            np.isfinite(parameter.detach().numpy()).all() for parameter in model.parameters()
        ):
            raise ValueError("a parameter is not finite")
    return model.eval() if device == "cpu" else model.eval().to(device)


def _run_member(
    member: ModelArtifact, model: Model, chains: list[pa.Table], size: int, device: str
) -> _MemberOutput:
    """Run one member on `chains`, padded to a batch of `size` residues. Return CPU tensors."""
    variants = (_expand_substitutions(c) if member.avoids_other else [c] for c in chains)
    outputs = [
        model.predict(batching.build_padded_batch(member.settings.input_type, batch, size, device))
        for batch in zip(*variants, strict=True)
    ]
    probabilities = {}
    for angle in member.settings.angles:
        temperatures = member.temperatures.get(angle)
        scaled = [apply_temperature(out.log_probabilities[angle], temperatures) for out in outputs]
        probabilities[angle] = _average_tensors(scaled)
    labels = {k: _average_tensors([out.labels[k] for out in outputs]) for k in outputs[0].labels}
    fields = probabilities, outputs[0].points if len(outputs) == 1 else {}, labels
    return _MemberOutput(*({key: part.cpu() for key, part in field.items()} for field in fields))


def _expand_substitutions(chain: pa.Table) -> list[pa.Table]:
    if not sequences.count_nonstandard(sequence := chain["sequence"][0].as_py()):
        return [chain]
    table, variants = chain.drop_columns("sequence"), sequences.substitute_nonstandard(sequence)
    return [table.append_column("sequence", from_strings([variant])) for variant in variants]


def _average_tensors(tensors: list[Tensor]) -> Tensor:
    first, *rest = tensors
    return sum(rest, first) / len(tensors) if rest else first
