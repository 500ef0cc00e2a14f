"""Parsers for DSSP's two output formats: classic and annotated mmCIF."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import gemmi

from chainsets.errors import InputError
from chainsets.structures.entry import SS3_OF_SS8, ResidueId
from chainsets.structures.formats import normalize_text


class DsspResidue(NamedTuple):
    """DSSP's result for one residue. `area` is in Å², or NaN if DSSP did not compute it."""

    letter: str
    ss8: str
    area: float


type DsspChains = dict[str, dict[ResidueId, DsspResidue]]
"""Keyed by the author's chain id, then by residue id."""

type _LabelId = tuple[str, int]
"""`label_asym_id` and `label_seq_id`."""

_CIF_START = re.compile(r"\s*(#.*\n\s*)*data_")
_BACKBONE_ATOMS = frozenset({"N", "CA", "C", "O"})
_SS8_OF_CONFORMATION = {
    "HELX_RH_AL_P": "H",
    "HELX_RH_3T_P": "G",
    "HELX_RH_PI_P": "I",
    "HELX_LH_PP_P": "C",
    "STRN": "E",
    "TURN_TY1_P": "T",
    "BEND": "S",
    "OTHER": "C",
}


def parse_dssp(text: str, origin: str) -> DsspChains:
    """Return the states in DSSP output of either format. `origin` starts each error message."""
    text = normalize_text(text.encode()).decode()
    if not _CIF_START.match(text):
        return _parse_classic(text, origin)
    if states := parse_annotated_mmcif(text, origin):
        return states
    raise InputError(f"{origin}: an mmCIF file without DSSP's annotation; run mkdssp on it")


def parse_annotated_mmcif(text: str, origin: str) -> DsspChains:
    """Return the states in mmCIF text; they are empty if DSSP has not annotated it."""
    if not _CIF_START.match(text):
        return {}
    try:
        block = gemmi.cif.read_string(text)[0]
        assignments, default = dict(_iterate_summary(block)), None
        if not assignments:
            assignments, default = dict(_iterate_conformations(block)), ("C", math.nan)
        states: DsspChains = defaultdict(dict)
        for label_id, chain, residue_id, letter in _iterate_residues(block) if assignments else ():
            if assignment := assignments.get(label_id, default):
                states[chain][residue_id] = DsspResidue(letter, *assignment)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{origin}: invalid mmCIF: {error}") from error
    return states


def _parse_classic(text: str, origin: str) -> DsspChains:
    lines = text.splitlines()
    header = next((n for n, line in enumerate(lines, 1) if line.startswith("  #  RESIDUE")), None)
    if header is None:
        raise InputError(f"{origin}: neither DSSP's classic format nor mmCIF; run mkdssp again")
    states: DsspChains = defaultdict(dict)
    for number, line in enumerate(lines[header:], header + 1):
        if not line.strip() or line[13:14] == "!":
            continue
        try:
            area, residue_id = float(line[34:38]), (int(line[5:10]), line[10].strip())
        except ValueError as error:
            raise InputError(f"{origin}: line {number} is not a residue record") from error
        # Ids that do not fit their column follow at the end of the line, the author's last.
        chain = line.split()[-1] if line[11] == ">" else line[11].strip()
        letter = "C" if line[13].islower() else line[13]  # Lower case marks a disulphide.
        states[chain][residue_id] = DsspResidue(letter, _to_ss8(line[16]), area)
    return states


def _to_ss8(code: str) -> str:
    # DSSP 4 added polyproline (P), which SS8 counts as coil.
    return code if code in SS3_OF_SS8 else "C"


def _iterate_summary(block: gemmi.cif.Block) -> Iterator[tuple[_LabelId, tuple[str, float]]]:
    """Yield each residue's class and area from `_dssp_struct_summary`."""
    tags = ["label_asym_id", "label_seq_id", "secondary_structure"]
    tags += ["?accessibility", "?accesssibility"]  # The second is DSSP 4.2's spelling.
    for row in block.find("_dssp_struct_summary.", tags):
        area = next((gemmi.cif.as_number(row[i]) for i in (3, 4) if row.has(i)), math.nan)
        # Rounded as in the classic format, so that `rsa` does not depend on the format.
        yield (row.str(0), int(row[1])), (_to_ss8(row.str(2)), (area + 0.5) // 1)


def _iterate_conformations(block: gemmi.cif.Block) -> Iterator[tuple[_LabelId, tuple[str, float]]]:
    """Yield the classes in `_struct_conf`, which is all that DSSP 4.2 writes by default."""
    criteria = set(map(gemmi.cif.as_string, block.find_values("_struct_conf_type.criteria")))
    tags = ["conf_type_id", "beg_label_asym_id", "beg_label_seq_id", "end_label_seq_id"]
    rows = block.find("_struct_conf.", tags)
    if criteria != {"DSSP"} or any(row.str(0) not in _SS8_OF_CONFORMATION for row in rows):
        return
    for row in rows:
        ss8, first, last = _SS8_OF_CONFORMATION[row.str(0)], int(row[2]), int(row[3])
        if ss8 == "E" and first == last:  # STRN also stands for an isolated bridge.
            ss8 = "B"
        if last - first > 100_000:
            raise ValueError(f"a _struct_conf row spans residues {first} to {last}")
        for position in range(first, last + 1):
            yield (row.str(1), position), (ss8, math.nan)


def _iterate_residues(block: gemmi.cif.Block) -> Iterator[tuple[_LabelId, str, ResidueId, str]]:
    """Yield the label id, chain id, residue id and letter of each residue with a full backbone."""
    structure = gemmi.make_structure_from_block(block)
    if not len(structure):
        raise ValueError("no _atom_site table, which gives the author's residue numbers")
    for chain in structure[0]:
        for residue in chain:
            if residue.label_seq is not None and {atom.name for atom in residue} >= _BACKBONE_ATOMS:
                info = gemmi.find_tabulated_residue(residue.name)
                letter = info.one_letter_code if info.is_standard() else "X"
                residue_id = (residue.seqid.num or 0, residue.seqid.icode.strip())
                yield (residue.subchain, residue.label_seq), chain.name, residue_id, letter
