"""The verb `cull`: find evaluation chains that are similar to training chains."""

from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from analysis.redundancy import REDUNDANCY_SCHEMA, redundancy
from chainsets.building import list_dataset_inputs, resolve_dataset
from chainsets.building.log import Log
from chainsets.common.filesystem import get_cache_directory, write_atomically
from chainsets.common.overwrite import check_output_file
from chainsets.errors import InputError
from chainsets.outputs.delimited import SEPARATORS, format_delimited, read_column_names
from chainsets.splits.cache import CHAIN_COLUMNS
from chainsets.table import read_dataset
from orchestrator.sharding import use_cluster


def cull(
    dataset: str | Path,
    out: str | Path | None = None,
    *,
    against: str | Path | None = None,
    log: Log | None = None,
    address: str | None = None,
    cluster: str | Path | None = None,
) -> pa.Table:
    """Find the most similar training chain of each validation and test chain.

    Args:
        dataset: A dataset file, a recipe or the name of a bundled dataset.
        out: A `.csv`, `.tsv` or `.parquet` file to which the table is also written.
        against: A FASTA file to compare with instead of the training chains.
        log: Receives progress, and in `failed` the damaged or missing inputs of a recipe.
        address: `"local"`, `"auto"`, a Ray head's `HOST:PORT`, or its dashboard's URL. Without
            `address` or `cluster`, a cluster that is up is used. The table is the same on any.
        cluster: The cluster file that was passed to `ray up`.

    Returns:
        The table of `redundancy`, with one row per validation and test chain.
    """
    output_file, fasta = Path(out) if out else None, Path(against) if against else None
    if output_file and (
        output_file.suffix.lower() not in (*SEPARATORS, ".parquet") or output_file.is_dir()
    ):
        raise InputError(
            f"`out={str(output_file)!r}`: expected a file that ends in .csv, .tsv or .parquet"
        )
    if output_file:
        inputs = chain([fasta] if fasta else [], list_dataset_inputs(dataset))
        check_output_file(output_file, "cull", _is_cull_table, inputs)
    log = log or Log()
    with use_cluster(address, cluster, None, log.quiet):
        chains = read_dataset(resolve_dataset(dataset, log=log), CHAIN_COLUMNS)
        with log.report_progress("Aligning") as progress:
            cache = get_cache_directory() / "cull"
            table = redundancy(chains, cache, against=fasta, progress=progress)
    if len(table) == 0:
        raise InputError(f"{dataset}: has no validation or test chain; build it with more families")
    if output_file:
        with write_atomically(output_file) as temporary_path:
            if separator := SEPARATORS.get(output_file.suffix.lower()):
                temporary_path.write_bytes(format_delimited(table, separator).encode())
            else:
                pq.write_table(table, temporary_path)
    return table


def _is_cull_table(path: Path) -> bool:
    return bool(read_column_names(path) == REDUNDANCY_SCHEMA.names)
