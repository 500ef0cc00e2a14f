"""The training step and the epoch of the window and dilated networks, without autograd."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import cast

import numpy as np
import torch
from torch import Tensor

from trainables.backends.cpu.activations import ACTIVATIONS, apply_activation, apply_dropout
from trainables.backends.cpu.fourier import FourierLayer, choose_block_size
from trainables.backends.cpu.memory import IndexArray, pad_columns
from trainables.backends.cpu.optimization import apply_clipped_adam, apply_decay
from trainables.backends.cpu.passes import KernelInput, draw_dropout_seed, to_array, to_kernel_input
from trainables.backends.cpu.step_kernel import compute_loss_and_gradient
from trainables.backends.interface import Backend
from trainables.batches import Batch
from trainables.heads.bins import SoftmaxHead
from trainables.heads.prediction import Prediction
from trainables.inputs import RowIndices
from trainables.model import Model
from trainables.networks.layers import Convolutions
from trainables.networks.stack import Stack
from trainables.networks.stack_settings import StackSettings
from trainables.optimizers import (
    ADAM_BETAS,
    ADAM_EPSILON,
    MIN_DECAY_FACTOR,
    ClippedAdam,
    LearningRateSchedule,
)
from trainables.settings import Settings

MAX_CHUNK_CHANNELS = 16_384
"""The limit of chains × channels in a chunk of batches, or in a batch to score: about 15 MB."""


class KernelAdam(ClippedAdam):
    """`ClippedAdam` on numba kernels, for the models that `supports_model` accepts."""

    def __init__(self, model: Model, schedule: LearningRateSchedule, max_norm: float) -> None:
        super().__init__(model, schedule, max_norm)
        head, stack = cast(SoftmaxHead, model.head), cast(Stack, model.network).layers
        modules = [stack, *cast(Iterable[Convolutions], head.outputs.values())]
        arrays = [to_array(parameter) for module in modules for parameter in module.parameters()]
        shapes = [(*w.shape, len(bias)) for w, bias in zip(arrays[::2], arrays[1::2], strict=True)]
        taps = [tap for module in modules for layer_taps in module.taps for tap in layer_taps]
        self._weights = self.flat_parameters.numpy()
        self._shapes, self._taps = np.array(shapes, np.intp), np.array(taps, np.intp)
        self._activation, self._dropout = ACTIVATIONS.index(stack.activation), float(stack.dropout)
        self._target_names = list(head.outputs)
        self._targets = pad_columns(head.targets.numpy())
        self._one_hot_targets = pad_columns(head.one_hot_targets.numpy())
        self._gradient = np.empty_like(self._weights)
        self._state = {name: tensor.numpy() for name, tensor in self.state.items()}
        first_taps, (weight, bias) = np.array(stack.taps[0], np.intp), arrays[:2]
        block_size = choose_block_size(first_taps, *weight.shape[1:]) if len(bias) == 1 else None
        self._fourier = FourierLayer(weight, bias, first_taps, block_size) if block_size else None

    @staticmethod
    def supports_model(model: Model, settings: Settings) -> bool:
        """Return whether `model` is a built-in `Stack` on the CPU with only a `SoftmaxHead`."""
        # Compare names, not types: a plug-in may build a `Stack` with hooks, which `step` skips.
        is_builtin = settings.network == StackSettings.network and type(model.head) is SoftmaxHead
        return is_builtin and not settings.auxiliary_losses and next(model.parameters()).is_cpu

    def step(self, batch: Batch) -> Tensor:
        return torch.scalar_tensor(self.run_steps([batch]))

    def run_steps(self, batches: Sequence[Batch]) -> float:
        """Take a step on each of `batches`, and return their summed loss."""
        state, weights, total_loss = self._state, self._weights, 0.0
        rates = None if self.decay_rates is None else self.decay_rates.numpy()
        arrays = weights, self._gradient, state["mean"], state["square"]
        # Prepare every step first, while the interpreter and torch are in the CPU caches.
        steps = [
            (*self._convert_batch(batch), int(batch.count), draw_dropout_seed(self._dropout))
            for batch in batches
        ]
        numbers = range(int(state["steps"]), int(state["steps"]) + len(steps))
        learning_rates = [self.schedule(torch.scalar_tensor(number)) for number in numbers]
        for (inputs, bins, count, seed), number, rate in zip(
            steps, numbers, learning_rates, strict=True
        ):
            total_loss += self._store_gradient(inputs, bins, seed)
            if rates is not None:
                apply_decay(weights, rates, rate, MIN_DECAY_FACTOR)
            options = self.max_norm, rate, ADAM_BETAS, ADAM_EPSILON
            apply_clipped_adam(*arrays, number + 1, count, *options)
        state["steps"] += len(steps)
        return total_loss

    def compute_log_loss(self, batches: Sequence[Batch]) -> float:
        """Return the summed log-loss of `batches`, without dropout or smoothing."""
        options = self._one_hot_targets, self._activation, 0.0, 0, 0, self._gradient[:0]
        return sum(
            compute_loss_and_gradient(
                self._weights, self._shapes, self._taps, inputs, bins, *options
            )[0]
            for inputs, bins in list(map(self._convert_batch, batches))
        )

    def _convert_batch(self, batch: Batch) -> tuple[KernelInput, IndexArray]:
        bins = np.array([batch.bins[name].numpy() for name in self._target_names])
        return to_kernel_input(batch.values, batch.offsets, batch.center), bins

    def _store_gradient(self, inputs: KernelInput, bins: IndexArray, seed: int) -> float:
        """Store the gradient of a batch's summed loss in `_gradient`, and return that loss."""
        use_fourier = self._fourier and self._fourier.should_transform(len(inputs.x))
        if fourier := self._fourier if use_fourier else None:
            y = fourier.compute_output(inputs.x, inputs.offsets)
            apply_activation(y, 0, len(y), self._activation)
            if self._dropout:
                apply_dropout(y, self._dropout, seed)
            inputs, seed = inputs._replace(x=y), seed + 1
        options = self._targets, self._activation, self._dropout, seed, 1 if fourier else 0
        loss, dz = compute_loss_and_gradient(
            self._weights, self._shapes, self._taps, inputs, bins, *options, self._gradient
        )
        if fourier:
            fourier.store_gradient(dz, self._gradient)
        return loss


class KernelBackend(Backend):
    """Passes several batches at a time to a `KernelAdam`."""

    optimizer: KernelAdam

    def enqueue_training(self, rows: RowIndices) -> Tensor:
        size = self._chunk_batch_count * self.chains.batch_chains
        chunks = self._report_progress(self._iter_chunks(rows), size, len(rows))
        loss = sum(map(self.optimizer.run_steps, chunks))
        return torch.scalar_tensor(loss, dtype=torch.float64)

    def enqueue_validation(self) -> Tensor:
        chunks = self._iter_chunks(self.chains.rows["valid"])
        loss = sum(map(self.optimizer.compute_log_loss, chunks))
        return torch.scalar_tensor(loss, dtype=torch.float64)

    def iter_predictions(self, rows: RowIndices) -> Iterator[Prediction]:
        # Larger batches spread the overhead of the torch operations that decode them.
        channels = self.chains.input.channels + sum(
            p.shape[2] for p in self.model.parameters() if p.ndim == 3
        )
        step = max(self.chains.batch_chains, MAX_CHUNK_CHANNELS // channels)
        for start in range(0, len(rows), step):
            yield self.model.predict(self.chains.get_batch(rows[start : start + step]))

    @property
    def _chunk_batch_count(self) -> int:
        return max(1, MAX_CHUNK_CHANNELS // (self.chains.input.channels * self.chains.batch_chains))

    def _iter_chunks(self, rows: RowIndices) -> Iterator[Sequence[Batch]]:
        return batched(self.chains.iter_batches(rows), self._chunk_batch_count)
