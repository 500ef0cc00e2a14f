"""The interface between `Trainer` and the implementations of an epoch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from trainables.batches import Batch, ChainDataset
from trainables.heads.prediction import Prediction
from trainables.inputs import RowIndices
from trainables.optimizers import ClippedAdam


class Backend(ABC):
    """Trains and validates one trial's model.

    All state that outlives an epoch is in `optimizer.flat_parameters` and `optimizer.state`, so a
    checkpoint resumes on any backend. On a GPU, each method enqueues work on the current stream
    and returns without synchronizing. `Trainer` seeds torch and sets the model's mode beforehand.
    """

    def __init__(self, optimizer: ClippedAdam, chains: ChainDataset) -> None:
        self.optimizer, self.model, self.chains = optimizer, optimizer.model, chains
        self.on_progress: Callable[[float], None] | None = None
        """Receives the trained fraction of an epoch, unless the backend replays it from graphs."""

    @abstractmethod
    def enqueue_training(self, rows: RowIndices) -> Tensor:
        """Take a step on each batch of `rows`, and return the summed loss as a float64 scalar."""

    @abstractmethod
    def enqueue_validation(self) -> Tensor:
        """Return the summed log-loss of the `valid` split in nats, as a float64 scalar."""

    def iter_predictions(self, rows: RowIndices) -> Iterator[Prediction]:
        """Yield the model's output for every residue of `rows`, in order, in any batch size."""
        return map(self.model.predict, self.chains.iter_batches(rows))

    def _report_progress[T](self, items: Iterable[T], item_size: int, total: int) -> Iterator[T]:
        """Yield `items`, each of which holds `item_size` of an epoch's `total` chains."""
        for index, item in enumerate(items):
            if self.on_progress:
                self.on_progress(index * item_size / total)
            yield item


class EagerBackend(Backend):
    """Packs each batch on the CPU and calls `optimizer.step`. Supports any network and device."""

    def iter_batches(self, rows: RowIndices) -> Iterator[Batch]:
        """Yield the chains in `rows`, in that order, `batch_chains` at a time."""
        return self.chains.iter_batches(rows)

    def enqueue_training(self, rows: RowIndices) -> Tensor:
        size = self.chains.batch_chains
        batches = self._report_progress(self.iter_batches(rows), size, len(rows))
        return torch.stack([self.optimizer.step(batch) for batch in batches]).double().sum()

    def enqueue_validation(self) -> Tensor:
        batches = self.iter_batches(self.chains.rows["valid"])
        return torch.stack([self.model.compute_loss(batch) for batch in batches]).double().sum()
