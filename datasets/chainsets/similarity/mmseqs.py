"""Search for related sequences with the program MMseqs2."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from chainsets.errors import InputError

_OPTIONS = ("-s", "7.5", "-e", "1e-3", "--max-seqs", "1000", "--format-output", "query,target")


def require_mmseqs() -> str:
    """Return the path of `mmseqs`, or raise an `InputError` that says how to install it."""
    if path := shutil.which("mmseqs"):
        return path
    raise InputError(
        "`search: mmseqs` needs the program mmseqs, which is not on PATH; install it with "
        "`apt install mmseqs2` or `brew install mmseqs2`, or remove `search`"
    )


def find_mmseqs_pairs(
    queries: Sequence[str], targets: Sequence[str], workers: int | None = None
) -> NDArray[np.int32]:
    """Return MMseqs2's hits at E ≤ 0.001, as rows of a query index and a target index."""
    with tempfile.TemporaryDirectory(prefix="torsweep-mmseqs-") as directory:
        for name, sequences in (("queries.fasta", queries), ("targets.fasta", targets)):
            records = (f">{index}\n{sequence}\n" for index, sequence in enumerate(sequences))
            Path(directory, name).write_text("".join(records))
        # Without `--dbtype 1`, sequences of only A, C, G and T are read as nucleotides.
        command = [require_mmseqs(), "easy-search", "queries.fasta", "targets.fasta", "hits", "tmp"]
        command += [*_OPTIONS, "--dbtype", "1", "--threads", str(workers or pa.cpu_count())]
        result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        output = " ".join((result.stdout + result.stderr).split())
        if "No k-mer could be extracted" in output:  # All targets are short or of low complexity.
            return np.empty((0, 2), np.int32)
        if result.returncode:
            raise InputError(
                f"`search: mmseqs` failed with exit status {result.returncode}: {output[-300:]}"
            )
        return np.array(Path(directory, "hits").read_text().split(), np.int32).reshape(-1, 2)
