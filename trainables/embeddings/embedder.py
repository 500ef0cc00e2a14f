"""Load a language model, and run it on batches of chains or of their windows."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from transformers import EsmConfig, EsmModel
from transformers.utils import logging

from chainsets.common.filesystem import read_text
from chainsets.errors import InputError
from trainables.backends.cpu import raise_malloc_threshold
from trainables.backends.cuda.device import is_gpu_usable
from trainables.embeddings.cache import EmbeddingArray
from trainables.embeddings.encoder import Encoder, Precision
from trainables.embeddings.revisions import CONFIG_FILE, VOCABULARY_FILE, WEIGHTS_FILE, fetch_file

GPU_BATCH_ROW_COUNT = 4096
INT8_BATCH_ROW_COUNT = 512
"""Enough tokens to amortize reading the weights. Larger activations would leave the CPU's cache."""

_MIN_INT8_WIDTH = 1280
"""The width of ESM-2 650M, the smallest model on which the effect of int8 has been validated."""
_RESERVED_POSITION_COUNT = 4
"""The <cls> and <eos> tokens, and the two position ids that ESM skips."""

raise_malloc_threshold()


class Embedder:
    """A loaded ESM-2 model. On a CPU, a chain's embeddings are bitwise independent of its batch.

    Args:
        name: A Hugging Face repository or a directory.
        device: "cpu" or "cuda". Defaults to the GPU, if there is one.
        precision: Defaults to the result of `select_precision`.
    """

    def __init__(
        self, name: str, device: str | None = None, precision: Precision | None = None
    ) -> None:
        network = _load_network(name)
        vocabulary = read_text(fetch_file(name, VOCABULARY_FILE)).split()
        self._token_ids = {token: index for index, token in enumerate(vocabulary)}
        if missing := {"<cls>", "<eos>", "X"} - self._token_ids.keys():
            raise InputError(f"{name}: {VOCABULARY_FILE} has no token {min(missing)}; use ESM-2's")
        self.device = device or ("cuda" if is_gpu_usable() else "cpu")
        self.precision = precision or select_precision(self.device, network.config)
        self.encoder = Encoder(network, self.device, self.precision)
        self._max_length = network.config.max_position_embeddings - _RESERVED_POSITION_COUNT
        # The summation order of a floating-point product depends on its shape. So a GPU pads every
        # batch to one shape, and a CPU batches only in int8, whose sums are exact.
        self._min_row_count = 0 if self.device == "cpu" else GPU_BATCH_ROW_COUNT
        self._max_row_count = (
            INT8_BATCH_ROW_COUNT if self.precision == "int8" else self._min_row_count
        )

    def embed_all(self, sequences: Sequence[str]) -> Iterator[EmbeddingArray]:
        """Yield the last hidden state of each sequence's residues, computing a batch at a time."""
        starts = [compute_window_starts(len(text), self._max_length) for text in sequences]
        windows = self._embed_windows(
            sequence[start : start + self._max_length]
            for sequence, chain_starts in zip(sequences, starts, strict=True)
            for start in chain_starts
        )
        for chain_starts in starts:
            states = blend_windows(windows, chain_starts).half().cpu()
            if not states.isfinite().all():
                raise InputError("language_model: its output is not finite in float16; use another")
            yield states.numpy()

    def _embed_windows(self, windows: Iterable[str]) -> Iterator[Tensor]:
        unknown_id = self._token_ids["X"]
        chains = (
            [self._token_ids.get(token, unknown_id) for token in ("<cls>", *window, "<eos>")]
            for window in windows
        )
        for batch in _group_into_batches(chains, self._max_row_count):
            yield from (states[1:-1] for states in self.encoder.encode(batch, self._min_row_count))


def select_precision(device: str, config: EsmConfig) -> Precision:
    """Return bfloat16 where it is native, else int8 for a wide model on AVX2, else float32."""
    if has_bfloat16(device):
        return "bfloat16"
    if device == "cpu" and config.hidden_size >= _MIN_INT8_WIDTH:
        from trainables.embeddings.int8 import supports_int8

        if supports_int8(config.hidden_size, config.intermediate_size):
            return "int8"
    return "float32"


def has_bfloat16(device: str) -> bool:
    """Return whether `device` supports bfloat16 natively. Emulation is slower than float32."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported())


def compute_window_starts(length: int, window_length: int) -> list[int]:
    """Return the starts of evenly spaced windows that cover `length` and overlap by 25% or more."""
    excess_length = length - window_length
    if excess_length <= 0:
        return [0]
    step_count = math.ceil(excess_length / (window_length - window_length // 4))
    return [step * excess_length // step_count for step in range(step_count + 1)]


def blend_windows(windows: Iterator[Tensor], starts: list[int]) -> Tensor:
    """Take one of `windows` for each of `starts`, and return their weighted mean per position.

    Each window has a triangular weight, which avoids discontinuities at its ends.
    """
    first = next(windows)
    if len(starts) == 1:
        return first
    ramp = torch.arange(1, len(first) + 1, device=first.device)
    taper = torch.minimum(ramp, ramp.flip(0))[:, None]
    sums = first.new_zeros(starts[-1] + len(first), first.shape[1])
    weights = first.new_zeros(len(sums), 1)
    for start in starts:
        sums[start : start + len(first)] += taper * (next(windows) if start else first)
        weights[start : start + len(first)] += taper
    return sums.div_(weights)


def _group_into_batches(
    chains: Iterable[list[int]], max_row_count: int
) -> Iterator[list[list[int]]]:
    """Yield runs of chains with at most `max_row_count` tokens. A longer chain is its own batch."""
    batch: list[list[int]] = []
    for chain in chains:
        if batch and sum(map(len, batch)) + len(chain) > max_row_count:
            yield batch
            batch = []
        batch.append(chain)
    if batch:
        yield batch


def _load_network(name: str) -> Any:
    """Build the network from `MODEL_FILES`, so that transformers opens no file and runs no code."""
    config = json.loads(read_text(fetch_file(name, CONFIG_FILE)))
    path = fetch_file(name, WEIGHTS_FILE)
    try:
        state_dict = safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path}: is truncated or corrupt; replace it with a new copy") from error
    with _suppress_transformers_logging(), torch.random.fork_rng(devices=[]):
        network, loading_info = EsmModel.from_pretrained(
            None,
            config=EsmConfig.from_dict(config),
            state_dict=state_dict,
            dtype=torch.float32,
            add_pooling_layer=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    # transformers initializes missing and mismatched tensors randomly.
    keys = {*loading_info["missing_keys"], *(key for key, *_ in loading_info["mismatched_keys"])}
    if keys := {key for key in keys if not key.startswith("contact_head.")}:
        raise InputError(f"{path}: has no {min(keys)} that matches {CONFIG_FILE}; get a new copy")
    return network.eval()


@contextmanager
def _suppress_transformers_logging() -> Iterator[None]:
    """Hide the progress bar of transformers, and its warning about unused heads."""
    verbosity, has_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_progress_bar:
            logging.enable_progress_bar()
