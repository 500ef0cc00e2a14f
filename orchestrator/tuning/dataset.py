"""The data that a run puts in Ray's object store, and the check that every node can hold it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rich.filesize import decimal

from chainsets.common.progress import ProgressCallback
from chainsets.errors import InputError
from orchestrator.cluster.capacity import ClusterCapacity, compute_object_store_bytes
from orchestrator.sweep.plan import Plan, PlannedTrial
from trainables.embeddings.columns import Embeddings
from trainables.settings import Settings


class RunDataset:
    """A plan's table, and the embeddings that its pending trials read.

    Attributes:
        size_bytes: The size of both, which is known before any embedding is computed.
    """

    def __init__(self, plan: Plan, trials: Sequence[PlannedTrial], *, is_local: bool) -> None:
        self._plan, self._is_local = plan, is_local
        embeddings = Embeddings(_list_possible_settings(plan, trials))
        self._sequences = embeddings.select_used_sequences(plan.table)
        self._embedding_bytes = sum(
            2 * model.channels * sum(map(len, filter(None, sequences)))
            for model, sequences in self._sequences.items()
        )
        self.size_bytes: int = plan.table.nbytes + self._embedding_bytes

    def check_object_stores(self, capacity: ClusterCapacity) -> None:
        """Raise `InputError` if a node that needs the dataset cannot hold it."""
        import ray

        driver_node_id = ray.get_runtime_context().get_node_id()
        if not (node := capacity.find_small_object_store(self.size_bytes, driver_node_id)):
            return
        required_bytes = compute_object_store_bytes(self.size_bytes)
        if self._is_local:
            name, fix = "this machine", "free some memory"
        elif node.id:
            name = "the head" if node.is_head else f"node {node.id[:8]}"
            fix = f"start it with `ray start --object-store-memory={required_bytes}` or more"
        else:
            name = "a worker type of the cluster file"
            fix = f"set its `object_store_memory` to {required_bytes} or more"
        has_embeddings = bool(self._embedding_bytes)
        raise InputError(
            f"dataset: {self._plan.dataset_name}{' with its embeddings' * has_embeddings} needs "
            f"an object store of {decimal(required_bytes)}, but that of {name} holds "
            f"{decimal(node.object_store_bytes)}; {fix}, or use a smaller "
            + ("`train_chains` or `language_model`" if has_embeddings else "dataset")
        )

    def put_embeddings(
        self,
        capacity: ClusterCapacity,
        variables: Mapping[str, str],
        log: Callable[[str], None],
        progress: ProgressCallback,
    ) -> dict[str, list[Any]]:
        """Return an `ObjectRef` to each chunk of each embedding column, by column name."""
        if not self._sequences:
            return {}
        from orchestrator.tuning.embedding import ClusterEmbedder

        storage, check_nodes = self._plan.execution.storage, self.check_object_stores
        embedder = ClusterEmbedder(
            capacity, self._is_local, storage, variables, check_nodes, log, progress
        )
        items = self._sequences.items()
        return {model.column: embedder.put_column(model, sequences) for model, sequences in items}


def _list_possible_settings(plan: Plan, trials: Sequence[PlannedTrial]) -> Iterator[Settings]:
    """Yield each trial's settings, with all chains if a search has yet to draw its subset."""
    sample_ids = {
        sample_id
        for search in plan.searches
        if {"train_chains", "subset_seed"} & search.grid.ranges.keys()
        for sample_id in search.sample_ids
    }
    for trial in trials:
        update = {"train_chains": "all"} if trial.undrawn_sample_id in sample_ids else {}
        yield trial.settings.model_copy(update=update) if update else trial.settings
