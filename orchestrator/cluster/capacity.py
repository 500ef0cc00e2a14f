"""The nodes that a cluster has or can launch, and how many trials fit on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from chainsets.errors import InputError

if TYPE_CHECKING:
    from orchestrator.sweep.config import Device

_RESOURCE_KEYS = ("CPU", "GPU", "object_store_memory")
_OBJECT_STORE_HEADROOM = 1.1
"""The factor by which an object store must exceed the dataset, to also hold trials' results."""


def compute_object_store_bytes(dataset_bytes: int) -> int:
    """Return the size of the smallest object store that can train on a dataset."""
    return int(_OBJECT_STORE_HEADROOM * dataset_bytes)


class ResourceRequest(NamedTuple):
    """A slot in a GPU's group of `group_size` trials or, if that is 0, one CPU."""

    group_size: int = 0
    node_id: str | None = None
    """The only node that may run the trial."""


class Node(NamedTuple):
    """The resources of a node. One that has not been launched has an empty `id`."""

    cpus: int
    gpus: int
    id: str = ""
    is_head: bool = False
    object_store_bytes: int = 0
    """0 if unknown."""

    @classmethod
    def from_resources(
        cls, resources: Mapping[str, float], node_id: str = "", *, is_head: bool = False
    ) -> Self:
        """Return the node with these Ray resources."""
        cpus, gpus, store = (int(resources.get(key, 0)) for key in _RESOURCE_KEYS)
        return cls(cpus, gpus, node_id, is_head, store)

    def count_slots(self, request: ResourceRequest) -> int:
        """Return how many trials with this `request` the node can run concurrently."""
        if request.node_id not in (None, self.id):
            return 0
        return self.gpus * request.group_size if request.group_size else self.cpus


@dataclass(frozen=True)
class AutoscalerLimits:
    """The workers that a cluster's autoscaler may launch."""

    workers: Sequence[Node] = ()
    """Every worker that a node type allows, whether or not it is running."""
    max_workers: int = 0
    """The limit across all node types."""
    has_unknown_resources: bool = False
    """Whether some workers' resources are known only once they are running."""
    crash_log: str | None = None
    """The path of the autoscaler's error log on the head, if the autoscaler has stopped."""

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Return the limits that a parsed cluster file sets."""
        max_workers = config.get("max_workers", 0)
        workers, has_unknown_resources = [], False
        for node_type in config.get("available_node_types", {}).values():
            count = min(node_type.get("max_workers", max_workers), max_workers)
            if "CPU" in (resources := node_type.get("resources") or {}):
                workers += [Node.from_resources(resources)] * count
            else:
                has_unknown_resources |= count > 0
        return cls(workers, max_workers, has_unknown_resources)


@dataclass(frozen=True)
class ClusterCapacity:
    """The resources that a sweep with this `device` setting can use at one point in time."""

    device: Device
    nodes: Sequence[Node]
    limits: AutoscalerLimits = field(default_factory=AutoscalerLimits)
    unusable_gpus: Sequence[str] = ()
    """The node id of each GPU that has failed. `nodes` does not count these GPUs."""
    _slot_counts: dict[ResourceRequest, int] = field(default_factory=dict, init=False)

    @property
    def uses_gpus(self) -> bool:
        """True for `gpu`, and for `auto` if a GPU node is running or can be launched."""
        if self.device == "auto":
            return self.count_slots(ResourceRequest(1)) > 0
        return self.device == "gpu"

    @property
    def is_usable(self) -> bool:
        """True if a trial can ever start. Tune waits forever for a request that fits no node."""
        return self.count_slots(self.create_request(1)) > 0

    @property
    def cpu_worker_requests(self) -> list[ResourceRequest]:
        """In a mixed cluster, one request for each running worker that has no GPU."""
        if self.device != "auto" or not self.uses_gpus:
            return []
        workers = (node for node in self.nodes if node.cpus and not (node.gpus or node.is_head))
        return [ResourceRequest(node_id=node.id) for node in workers]

    def create_request(self, group_size: int) -> ResourceRequest:
        """Return the request of a trial that would share a GPU in a group of `group_size`."""
        return ResourceRequest(group_size if self.uses_gpus else 0)

    def count_slots(self, request: ResourceRequest) -> int:
        """Return how many trials with this `request` can run concurrently at full scale."""
        if request not in self._slot_counts:
            limits = self.limits
            live_slots = sum(node.count_slots(request) for node in self.nodes)
            unusable_count = sum(self.unusable_gpus.count(node.id) for node in self.nodes)
            if request.group_size and unusable_count and not live_slots:
                return 0  # Further nodes would most likely have the same fault.
            if limits.has_unknown_resources:  # Assume that each missing worker fits one trial.
                missing = max(0, limits.max_workers - sum(not node.is_head for node in self.nodes))
                live_slots += missing * Node(1, self.device == "gpu").count_slots(request)
            head_slots = sum(node.count_slots(request) for node in self.nodes if node.is_head)
            worker_slots = sorted((w.count_slots(request) for w in limits.workers), reverse=True)
            scaled_slots = head_slots + sum(worker_slots[: limits.max_workers])
            scaled_slots -= unusable_count * request.group_size
            self._slot_counts[request] = max(live_slots, scaled_slots)
        return self._slot_counts[request]

    def list_launchable_nodes(self) -> list[Node]:
        """Return the largest workers that may still be launched. An unknown one has one core."""
        limits = self.limits
        missing_count = max(0, limits.max_workers - sum(not node.is_head for node in self.nodes))
        unknown = [Node(1, 0)] * missing_count if limits.has_unknown_resources else []
        return [*sorted(limits.workers, reverse=True), *unknown][:missing_count]

    def find_small_object_store(self, dataset_bytes: int, driver_node_id: str) -> Node | None:
        """Return a live or launchable node that would need the dataset but cannot hold it."""
        required_bytes = compute_object_store_bytes(dataset_bytes)
        requests = [self.create_request(1), *self.cpu_worker_requests]
        for node in (*self.nodes, *self.limits.workers):
            needs_dataset = node.id == driver_node_id or any(map(node.count_slots, requests))
            if needs_dataset and 0 < node.object_store_bytes < required_bytes:
                return node
        return None

    def exclude_gpu(self, node_id: str) -> Self:
        """Return the capacity without one GPU of the node `node_id`."""
        nodes = _subtract_gpus(self.nodes, [node_id])
        return replace(self, nodes=nodes, unusable_gpus=(*self.unusable_gpus, node_id))

    def replace_nodes(self, nodes: Sequence[Node]) -> Self:
        """Return the capacity with `nodes` as the live nodes."""
        updated = replace(self, nodes=_subtract_gpus(nodes, self.unusable_gpus))
        if self.limits.has_unknown_resources:  # All hosts may have joined, and none may fit.
            updated.check_usable("the cluster")
        # If every usable node is lost, keep requesting the same resources until one returns.
        return updated if updated.is_usable else self

    def check_usable(self, cluster_name: str) -> None:
        """Raise `InputError` unless a live or launchable node fits a trial."""
        if self.is_usable:
            return
        if self.limits.crash_log:
            raise InputError(
                f"{cluster_name} has no node for trials, and its autoscaler has stopped; "
                f"see {self.limits.crash_log} on its head"
            )
        suffix = ", and cannot launch one" if self.limits.max_workers else ""
        if self.device == "gpu":
            raise InputError(
                f"device: {cluster_name} has no GPU that torch can use{suffix}; set device=cpu"
            )
        raise InputError(f"{cluster_name} has no node with a CPU{suffix}; start a worker")

    def __str__(self) -> str:
        unit, request = "GPU" if self.uses_gpus else "CPU", self.create_request(1)
        live_slots = sum(node.count_slots(request) for node in self.nodes)
        text = _pluralize_count(live_slots, unit)
        if cpu_slots := sum(map(self.count_slots, self.cpu_worker_requests)):
            text += f" and {_pluralize_count(cpu_slots, 'CPU')} on workers without one"
        if (max_slots := self.count_slots(request)) > live_slots:
            limit = f"up to {_pluralize_count(max_slots, unit)}"
            text += f", and {'more' if self.limits.has_unknown_resources else limit}"
            text += " as the cluster grows"
        return text


def _subtract_gpus(nodes: Sequence[Node], node_ids: Sequence[str]) -> list[Node]:
    return [node._replace(gpus=node.gpus - node_ids.count(node.id)) for node in nodes]


def _pluralize_count(count: int, unit: str) -> str:
    return f"{count} {unit}{'' if count == 1 else 's'}"
