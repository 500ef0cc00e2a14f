"""Parsing of PDB, mmCIF and BinaryCIF files into a gemmi structure and header fields."""

import io
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import gemmi

from chainsets.common.filesystem import read_bytes
from chainsets.errors import InputError
from chainsets.structures.chain_ids import split_chains
from chainsets.structures.entry import ResidueId
from chainsets.structures.pdb_records import read_records
from chainsets.structures.truncation import check_cif_complete, check_pdb_complete

MAX_FILE_BYTES = 2**30
"""The limit on the decompressed size, which is over twice that of the largest PDB entry."""

MAX_BINARY_ROWS = 10_000_000

Segment = tuple[str, ResidueId, ResidueId]
"""A helix or strand: its SS3 class and the ids of its first and last residues."""

_CIF_START = re.compile(rb"^\s*data_", re.IGNORECASE | re.MULTILINE)
_PDB_RECORD = re.compile(rb"^(HEADER|TITLE |CRYST1|SEQRES|REMARK)", re.MULTILINE)
_PREDICTOR = re.compile(
    rb"^PARENT |^(HEADER|TITLE|REMARK).*"
    rb"((ALPHA|COLAB|ESM|OPEN|OMEGA|ROSETTA)FOLD|\bBOLTZ\b|\bCHAI-\d|PROTENIX|PLDDT)",
    re.IGNORECASE | re.MULTILINE,
)
# gemmi misses the forms that SHELXL and old entries use. R over all reflections comes first.
_R_FACTORS = [
    re.compile(rb"\nREMARK   3 +R VALUE +" + which + rb" *:? *(0?\.\d+)")
    for which in (rb"\(WORKING \+[^)]*\)", rb"(?:\(WORKING SET[^)]*\))?")
]
_MISSING_RESIDUE = re.compile(r"REMARK 465 [ 1]{3} [ \w]{3} (.) *(-?\d+)([A-Za-z]?) *")
# Terminal escape sequences, soft hyphens, zero-width characters and byte order marks.
_INVISIBLE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\(B)|[\xad\u200b-\u200f\u2060\ufeff]")
_UNICODE_SPACE = re.compile(r"[\xa0\udca0\u2000-\u200a\u202f\u3000]")  # \udca0: Latin-1's NBSP.
_MINUS_SIGN = re.compile(r"[\u2010-\u2013\u2212]")
_PREFIX_BYTES = 8192


@dataclass(frozen=True)
class ParsedStructure:
    """A file's first model and its header."""

    structure: gemmi.Structure
    declared_sequences: dict[str, list[str]]
    """The residue names of each polymer chain, by author id, even if it has no atoms."""
    missing_residues: dict[str, list[ResidueId]]
    """The unresolved residues that a PDB file lists, by chain; mmCIF gives positions instead."""
    segments: dict[str, list[Segment]]
    """By chain, strands before helices."""
    r_factor: float | None
    names_predictor: bool
    """Whether the header names a structure predictor."""
    has_alphafold_layout: bool = False
    """Whether it opens with the misaligned MODEL record of AlphaFold 2 and ColabFold."""
    is_cif: bool = True


def parse_structure(path: Path) -> ParsedStructure:
    """Parse a structure file, which may be gzipped. Raise `InputError` if it is malformed."""
    content = read_bytes(path, limit=MAX_FILE_BYTES)
    try:
        if ".bcif" in path.name.lower():
            return _parse_cif_block(_decode_binary_cif(content))
        text = normalize_text(content)
        # The substring test spares PDB files the slower regular expression.
        if b"data_" in text[:_PREFIX_BYTES].lower() and _CIF_START.search(text, 0, _PREFIX_BYTES):
            blocks = gemmi.cif.read_string(text)
            atom_blocks = (block for block in blocks if block.find_values("_atom_site.id"))
            block = next(atom_blocks, blocks[0])
            check_cif_complete(block, text)
            return _parse_cif_block(block)
        return _parse_pdb(text)
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())[:200]}") from error


def normalize_text(content: bytes) -> bytes:
    """Return the ASCII text that a terminal or editor displays for `content`, column by column."""
    if not content.isascii() or b"\x1b" in content:
        text = _INVISIBLE.sub("", content.decode(errors="surrogateescape"))
        text = _MINUS_SIGN.sub("-", _UNICODE_SPACE.sub(" ", text))
        content = text.encode("ascii", "replace")  # gemmi fails to decode an Å in a remark.
    return content if b"\n" in content[:_PREFIX_BYTES] else content.replace(b"\r", b"\n")


def _parse_pdb(text: bytes) -> ParsedStructure:
    records = read_records(text)
    split_ids = {} if b"\nSEQRES" in b"\n" + records.header else split_chains(records)
    # Old files have a line number after column 72, and gemmi needs nothing from there.
    structure = gemmi.read_pdb_string(records.header + records.table.tobytes(), max_line_length=72)
    del structure[1:]
    check_pdb_complete(records, structure)
    if not any(map(len, structure)) and not _PDB_RECORD.search(text, 0, _PREFIX_BYTES):
        raise ValueError("not a PDB, mmCIF or BinaryCIF file")
    ranges = [("E", s.start, s.end) for sheet in structure.sheets for s in sheet.strands]
    ranges += [("H", helix.start, helix.end) for helix in structure.helices]
    segments = defaultdict(list)
    for label, first, last in ranges:
        segments[first.chain_name].append((label, _get_residue_id(first), _get_residue_id(last)))
    if split_ids:
        for chain in structure[0]:
            chain.name = split_ids[chain.name].chain_id if chain.name in split_ids else chain.name
        for chain_id, original_id in split_ids.values():
            if original_id in segments:
                segments[chain_id] = segments[original_id]
    declared = {entity.name: entity.full_sequence for entity in structure.entities}
    missing = defaultdict(list)
    for match in filter(None, map(_MISSING_RESIDUE.fullmatch, structure.raw_remarks)):
        missing[match[1].strip()].append((int(match[2]), match[3]))
    r_factors = (pattern.search(records.header) for pattern in _R_FACTORS)
    r_factor = next((float(match[1]) for match in r_factors if match), None)
    may_be_predicted = records.header and "_exptl.method" not in structure.info
    names_predictor = bool(may_be_predicted and _PREDICTOR.search(text, 0, _PREFIX_BYTES))
    has_layout = records.header.rstrip() == b"MODEL     1"
    return ParsedStructure(
        structure, declared, missing, segments, r_factor, names_predictor, has_layout, is_cif=False
    )


def _get_residue_id(atom: gemmi.AtomAddress) -> ResidueId:
    return atom.res_id.seqid.num or 0, atom.res_id.seqid.icode.strip()


def _parse_cif_block(block: gemmi.cif.Block) -> ParsedStructure:
    # gemmi rejects a SIFTS table that maps a residue which some model lacks.
    block.find_mmcif_category("_pdbx_sifts_xref_db.").erase()
    _mark_missing_b_factors(block)
    structure = gemmi.make_structure_from_block(block)
    del structure[1:]
    if block.find_values("_atom_site.id") and not len(structure):
        raise ValueError("its _atom_site table lacks a column that mmCIF requires")
    sequences = {entity.name: entity.full_sequence for entity in structure.entities}
    declared = {
        chain.strip(): sequences.get(row.str(0), [])
        for row in block.find("_entity_poly.", ["entity_id", "pdbx_strand_id"])
        for chain in row.str(1).split(",")
        if chain
    }
    names_predictor = any(name.startswith("_ma_") for name in block.get_mmcif_category_names())
    r_factors = (r for run in structure.meta.refinement for r in (run.r_all, run.r_work) if r > 0)
    segments, r_factor = _read_cif_segments(block), next(r_factors, None)
    return ParsedStructure(structure, declared, {}, segments, r_factor, names_predictor)


def _mark_missing_b_factors(block: gemmi.cif.Block) -> None:
    """Write NaN where gemmi would substitute a B-factor of 20."""
    tag = "_atom_site.B_iso_or_equiv"
    if column := block.find_values(tag):
        if not {"?", "."}.isdisjoint(column):
            for index, value in enumerate(column):
                column[index] = "nan" if gemmi.cif.is_null(value) else value
    elif loop := block.find_values("_atom_site.id").get_loop():
        loop.add_columns([tag], "nan")


def _read_cif_segments(block: gemmi.cif.Block) -> dict[str, list[Segment]]:
    # gemmi skips the strands that DSSP and AlphaFold write to _struct_conf.
    tags = ["beg_auth_asym_id", "beg_auth_seq_id", "end_auth_seq_id"]
    tags += ["?pdbx_beg_PDB_ins_code", "?pdbx_end_PDB_ins_code", "?conf_type_id"]
    segments = defaultdict(list)
    for category in ("_struct_sheet_range.", "_struct_conf."):
        for row in block.find(category, tags):
            values = (row.str(index) if row.has(index) else "" for index in range(len(tags)))
            chain, first, last, first_code, last_code, kind = values
            is_strand = kind == "STRN" or category == "_struct_sheet_range."
            is_helix = kind.startswith("HELX") and kind != "HELX_LH_PP_P"
            if (is_strand or is_helix) and first and last:
                ends = (int(first), first_code), (int(last), last_code)
                segments[chain].append(("E" if is_strand else "H", *ends))
    return segments


def _decode_binary_cif(data: bytes) -> gemmi.cif.Block:
    from biotite.structure.io.pdbx import BinaryCIFFile

    block = gemmi.cif.Block("binary")
    try:
        for name, category in BinaryCIFFile.read(io.BytesIO(data)).block.items():
            if category.row_count > MAX_BINARY_ROWS:
                raise ValueError(f"{name} has over {MAX_BINARY_ROWS:,} rows")
            if name == "atom_site_anisotrop" or not category.row_count:
                continue
            columns = {
                tag: [_quote_value(value) for value in column.as_array(str).tolist()]
                for tag, column in category.items()
            }
            block.set_mmcif_category(f"_{name}", columns, raw=True)
    except Exception as error:  # biotite and msgpack have no common class for a damaged file.
        raise ValueError(f"not a BinaryCIF file: {error}") from error
    return block


def _quote_value(value: str) -> str:
    return value if value in (".", "?") else gemmi.cif.quote(value)
