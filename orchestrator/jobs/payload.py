"""Serialize what a job needs: the code, the plan, and its data in chunks."""

import importlib.util
import io
import pickle
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from orchestrator.results.store import TrialHistory
from orchestrator.sweep.plan import Plan, PlannedTrial
from trainables.embeddings.columns import Embeddings
from trainables.embeddings.copies import write_copy_file
from trainables.embeddings.revisions import MODEL_FILES
from trainables.user_sources import PACKAGES

CHUNK_BYTES = 32 * 2**20
"""The dashboard limits a request to 100 MiB."""


@dataclass(frozen=True)
class JobSpec:
    """The work of one job."""

    plan: Plan
    trials: Sequence[PlannedTrial]
    """The trials that are pending in the client's results directory."""
    completed_histories: Mapping[str, TrialHistory]
    """In a sweep that prunes, the other trials' curves, with which the pruner compares."""


def create_zip(files: Mapping[str, bytes]) -> bytes:
    """Return a zip archive that depends only on the names and contents of `files`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED, 1)
    return buffer.getvalue()


def pack_code(user_paths: Iterable[str]) -> bytes:
    """Zip torsweep's source, without bundled data, and the user's modules and packages."""
    metadata = f"Metadata-Version: 2.1\nName: torsweep\nVersion: {version('torsweep')}\n"
    files = {"torsweep.dist-info/METADATA": metadata.encode()}
    origins = [Path(str(spec.origin)) for spec in map(importlib.util.find_spec, PACKAGES) if spec]
    builtin_roots = [path.parent if path.stem == "__init__" else path for path in origins]
    for root in [*builtin_roots, *map(Path, user_paths)]:
        pattern = "*.py" if root in builtin_roots else "*"
        for file in root.rglob(pattern) if root.is_dir() else [root]:
            parts = file.relative_to(root.parent).parts
            if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in parts):
                files["/".join(parts)] = file.read_bytes()
    return create_zip(files)


def serialize_spec(spec: JobSpec) -> tuple[bytes, dict[str, bytes]]:
    """Return `spec` pickled without its table, and the chunks that it refers to, by digest.

    The chunks hold the table's columns, and each language model that is a local directory. They
    are content-addressed, so each is uploaded to a head once for all sweeps.
    """
    plan, chunks = spec.plan, dict[str, bytes]()

    def add_chunks(file: BinaryIO) -> list[str]:
        with file:
            parts = list(iter(partial(file.read, CHUNK_BYTES), b""))
        keys = [sha256(part).hexdigest()[:32] for part in parts]
        chunks.update(zip(keys, parts, strict=True))
        return keys

    table = plan.table.replace_schema_metadata()
    columns = [add_chunks(_serialize_table(table.select([name]))) for name in table.column_names]
    model_files = {
        (model, file_name): add_chunks(Path(model.name, file_name).open("rb"))  # noqa: SIM115
        for model in Embeddings(trial.settings for trial in spec.trials).models
        if Path(model.name).is_absolute()
        for file_name in MODEL_FILES
    }
    # A pickled Path is not portable between Python versions.
    fields = vars(plan) | {"table": None, "dataset": str(plan.dataset)}
    content = (fields, spec.trials, spec.completed_histories, columns, model_files)
    return pickle.dumps(content, protocol=5), chunks


def deserialize_spec(content: bytes, chunk_directory: Path) -> JobSpec:
    """Invert `serialize_spec`, reading `chunk_directory`, and store its language models."""
    fields, trials, histories, columns, model_files = pickle.loads(content)

    def read_chunks(keys: Sequence[str]) -> Iterator[bytes]:
        return ((chunk_directory / key).read_bytes() for key in keys)

    for (model, file_name), keys in model_files.items():
        write_copy_file(model, file_name, read_chunks(keys))
    tables = [pa.ipc.open_stream(b"".join(read_chunks(keys))).read_all() for keys in columns]
    schema = pa.schema(table.field(0) for table in tables)
    fields["table"] = pa.table([table.column(0) for table in tables], schema=schema)
    return JobSpec(Plan(**fields | {"dataset": Path(fields["dataset"])}), trials, histories)


def _serialize_table(table: pa.Table) -> BinaryIO:
    sink, options = io.BytesIO(), pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    sink.seek(0)
    return sink
