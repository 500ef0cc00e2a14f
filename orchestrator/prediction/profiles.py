"""Read the profiles that a model requires from a directory."""

import logging
from pathlib import Path

import pyarrow as pa

from chainsets.errors import InputError
from chainsets.fasta import FastaRecord
from trainables.inference.predictor import Predictor

logger = logging.getLogger(__name__)

_FILE_HINTS = {
    "pssm": "NAME.pssm (psiblast -out_ascii_pssm)",
    "hhm": "NAME.hhm (hhblits -ohhm)",
    "profile": "NAME.a3m, .sto, .hhm or .pssm",
}
_MAX_LISTED_NAMES = 5


class ProfileReader:
    """Adds profile columns to successive tables, and collects problems for `check_complete`."""

    def __init__(self, predictor: Predictor, directory: Path | None) -> None:
        self._columns, self._directory = predictor.columns, directory
        self.missing_ids: dict[str, list[str]] = {}
        self._rejected_files: dict[str, str] = {}
        self._partial_matches: list[str] = []
        if not self._columns:
            return
        if unsupported := [name for name in self._columns if name not in _FILE_HINTS]:
            raise InputError(
                f"{predictor.name} requires {unsupported[0]}, which only a dataset has; "
                "choose another model, or evaluate this one on a dataset"
            )
        if directory is None:
            files = " and ".join(_FILE_HINTS[name] for name in self._columns)
            raise InputError(
                f"the model {predictor.name} requires {' and '.join(self._columns)}; "
                f"set `profiles` to a directory with {files} for each sequence"
            )
        from chainsets.profiles.matching import ProfileDirectory

        self._files = ProfileDirectory(directory, self._columns)

    def add_columns(self, table: pa.Table) -> pa.Table:
        """Return `table` with each profile column that is available for all of its chains."""
        if not self._columns:
            return table
        from chainsets.building.chains import build_vector_column

        rows = table.select(["id", "sequence"]).to_pylist()
        chains = {str(i): FastaRecord(row["id"], row["sequence"]) for i, row in enumerate(rows)}
        matches = self._files.find(chains)
        self._rejected_files |= matches.unreadable | matches.refused
        for key, count in matches.uncovered_counts.items():
            self._partial_matches.append(f"{count} of {chains[key].name}")
        table = table.select([name for name in table.column_names if name not in self._columns])
        for name in self._columns:
            values = matches.columns[name]
            if missing := [chain.name for key, chain in chains.items() if key not in values]:
                self.missing_ids.setdefault(name, []).extend(missing)
            else:
                table = table.append_column(name, build_vector_column(name, list(chains), values))
        return table

    def check_complete(self) -> None:
        """Raise `InputError` if a chain has no profile. Otherwise log the remaining problems."""
        lines = [
            f"{self._directory}: no {name} for {_join_truncated(ids)}; "
            f"add {_FILE_HINTS[name]} for each, or remove it from the input"
            for name, ids in self.missing_ids.items()
        ]
        if rejected := [f"not used: {path}: {text}" for path, text in self._rejected_files.items()]:
            lines.append(_join_truncated(rejected, "\n"))
        if self.missing_ids:
            raise InputError("\n".join(lines))
        if partial := _join_truncated(self._partial_matches):
            lines.append(f"residues outside a profile are assumed to have no homologs: {partial}")
        for line in lines:
            logger.warning("note: %s", line)


def attach_profiles(table: pa.Table, predictor: Predictor, directory: Path | None) -> pa.Table:
    """Return `table` with the input columns of `predictor`, read from `directory` if it is set."""
    use_files = directory is not None and set(predictor.columns) <= _FILE_HINTS.keys()
    if not use_files and set(predictor.columns) <= set(table.column_names):
        return table
    reader = ProfileReader(predictor, directory)
    table = reader.add_columns(table)
    reader.check_complete()
    return table


def _join_truncated(names: list[str], separator: str = ", ") -> str:
    rest = f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
    return separator.join(names[:_MAX_LISTED_NAMES]) + rest
