"""The order in which trials are dispatched, and the resources that each one requests."""

import math
from collections import Counter, deque
from collections.abc import Sequence

from orchestrator.cluster.capacity import ClusterCapacity, ResourceRequest
from orchestrator.sweep.plan import PlannedTrial
from trainables.backends.cuda.device import STREAM_COUNT
from trainables.backends.cuda.fused import layout

MAX_PENDING_TRIALS = 256
"""Dispatched trials without a worker. They drive the autoscaler, but each costs scheduling time."""

_MAX_CPU_WORKER_MULTIPLIES = 250_000
"""The largest network, in multiplies per residue, that a mixed cluster trains without a GPU."""


class TrialQueue:
    """Dispatches trials that need a GPU alone first, then longest first or in their input order."""

    def __init__(
        self, trials: Sequence[PlannedTrial], capacity: ClusterCapacity, *, longest_first: bool
    ) -> None:
        self.capacity = capacity
        self.running_ids: set[str] = set()
        self._longest_first = longest_first
        self._exclusive_ids: set[str] = set()
        self._waiting = deque[PlannedTrial]()
        self._dispatched: dict[str, tuple[PlannedTrial, ResourceRequest]] = {}
        self._request_counts = Counter[ResourceRequest]()
        self.add_trials(trials)

    def __getitem__(self, trial_id: str) -> PlannedTrial:
        return self._dispatched[trial_id][0]

    @property
    def is_finished(self) -> bool:
        """True if no trial is waiting or dispatched. A dispatched trial may still be requeued."""
        return not (self._waiting or self._dispatched)

    @property
    def has_waiting_trials(self) -> bool:
        """True if a trial is not yet dispatched."""
        return bool(self._waiting)

    def add_trials(self, trials: Sequence[PlannedTrial]) -> None:
        """Queue `trials` behind those that are waiting."""
        # A network that launches its kernels from Python occupies the worker's thread throughout.
        self._exclusive_ids.update(trial.id for trial in trials if not _can_share_gpu(trial))
        if self._longest_first:
            trials = sorted(trials, key=lambda trial: -trial.max_total_cost)
        self._waiting += sorted(trials, key=lambda t: self._create_request(t).group_size)

    def dequeue_trial(self) -> tuple[PlannedTrial, ResourceRequest] | None:
        """Return the next trial and its request, or None if none is waiting or no slot is free.

        Each resource pool receives one trial more than it can run: Tune stops an actor that no
        pending trial needs, and a new actor must import torch again.
        """
        if not self._waiting or len(self._dispatched) - len(self.running_ids) >= MAX_PENDING_TRIALS:
            return None
        request = self._create_request(self._waiting[0])
        # CPU-only workers take the shortest trials, and only those that gain least from a GPU.
        cpu_requests = self.capacity.cpu_worker_requests
        if cpu_requests and not self._is_small(self._waiting[-1]):
            cpu_requests = []
        for extra_slots in (0, 1):
            if self._has_free_slot(request, extra_slots):
                return self._dispatch_trial(self._waiting.popleft(), request)
            for cpu_request in cpu_requests:
                if self._has_free_slot(cpu_request, extra_slots):
                    return self._dispatch_trial(self._waiting.pop(), cpu_request)
        return None

    def get_request(self, trial_id: str) -> ResourceRequest:
        """Return the request that a trial was dispatched with."""
        return self._dispatched[trial_id][1]

    def mark_finished(self, trial_id: str) -> None:
        """Release the slot of a dispatched trial."""
        self.running_ids.discard(trial_id)
        self._request_counts -= Counter([self._dispatched.pop(trial_id)[1]])

    def requeue_trial(self, trial_id: str) -> None:
        """Move a dispatched trial back to the front of the queue."""
        self._waiting.appendleft(self[trial_id])
        self.mark_finished(trial_id)

    def find_unschedulable_ids(self) -> set[str]:
        """Return the ids of the pending trials whose request fits no live or launchable node."""
        if all(map(self.capacity.count_slots, self._request_counts)):
            return set()
        return {
            trial_id
            for trial_id, (_, request) in self._dispatched.items()
            if trial_id not in self.running_ids and not self.capacity.count_slots(request)
        }

    def isolate_trial(self, trial_id: str) -> None:
        """Give the trial a GPU of its own in its next attempts."""
        self._exclusive_ids.add(trial_id)

    def count_required_gpus(self) -> int:
        """Return how many GPUs the unfinished trials can use, or 0 once all of them are running."""
        dispatched = self._list_gpu_trials()
        is_all_running = not self._waiting and all(t.id in self.running_ids for t in dispatched)
        if is_all_running or not self.capacity.uses_gpus:
            return 0
        trials = [*self._waiting, *dispatched]
        exclusive_count = sum(trial.id in self._exclusive_ids for trial in trials)
        group_count = exclusive_count + math.ceil((len(trials) - exclusive_count) / STREAM_COUNT)
        # Spread the trials over all running GPUs, but launch only those that full groups need.
        live_count = sum(node.gpus for node in self.capacity.nodes)
        max_count = self.capacity.count_slots(ResourceRequest(1))
        return min(max(live_count, group_count), max_count, len(trials))

    def compute_gpu_cost(self) -> int:
        """Return the summed `max_total_cost` of the trials that are dispatched to GPUs."""
        return sum(trial.max_total_cost for trial in self._list_gpu_trials())

    def _list_gpu_trials(self) -> list[PlannedTrial]:
        return [trial for trial, request in self._dispatched.values() if request.group_size]

    def _is_small(self, trial: PlannedTrial) -> bool:
        return trial.settings.multiplies_per_residue <= _MAX_CPU_WORKER_MULTIPLIES

    def _create_request(self, trial: PlannedTrial) -> ResourceRequest:
        return self.capacity.create_request(1 if trial.id in self._exclusive_ids else STREAM_COUNT)

    def _has_free_slot(self, request: ResourceRequest, extra_slots: int) -> bool:
        count_slots = self.capacity.count_slots
        utilization = sum(
            count / count_slots(other)
            for other, count in self._request_counts.items()
            if other.node_id == request.node_id and count_slots(other)
        )
        return utilization + (1 - extra_slots) / count_slots(request) <= 1 + 1e-9

    def _dispatch_trial(
        self, trial: PlannedTrial, request: ResourceRequest
    ) -> tuple[PlannedTrial, ResourceRequest]:
        self._dispatched[trial.id] = trial, request
        self._request_counts[request] += 1
        return trial, request


def _can_share_gpu(trial: PlannedTrial) -> bool:
    return trial.settings.uses_cuda_graphs or layout.supports_settings(trial.settings)
