"""Assign chains to splits according to `SplitRules`."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from chainsets.common.filesystem import read_text
from chainsets.common.progress import ProgressCallback
from chainsets.entries.ids import normalize_id, parse_pdb_id
from chainsets.entries.lists import read_names
from chainsets.entries.tables import split_fields
from chainsets.errors import InputError
from chainsets.fasta import read_fasta
from chainsets.schema import SPLITS
from chainsets.similarity.mmseqs import require_mmseqs
from chainsets.similarity.search import related_pairs
from chainsets.splits.families import find_families
from chainsets.splits.groups import (
    HELD_OUT_FRACTION,
    assign_groups_to_splits,
    find_components,
    hash_to_unit_interval,
)
from chainsets.splits.rules import SplitRules


class Chain(NamedTuple):
    """The properties of a chain that determine its split.

    Attributes:
        id: The unique id, such as `1abc_A`.
        entry: The structure's id. The chains of one entry are kept in one split.
        chain: The chain's name within the entry.
        sequence: One-letter codes in upper case.
        entity: The entity id, which only mmCIF and BinaryCIF files provide.
        resolution: The structure's resolution, in Å.
    """

    id: str
    entry: str
    chain: str
    sequence: str
    entity: str | None = None
    resolution: float | None = None

    def get_names(self) -> set[str]:
        """Return the normalized names by which a list or cluster file may refer to this chain."""
        return {normalize_id(self.id), normalize_id(f"{self.entry}_{self.chain}".removesuffix("_"))}


@dataclass
class Assignment:
    """The result of `assign_splits`.

    Attributes:
        split: The split of each retained chain, by id.
        cluster: The family of each retained chain, by id, named after its smallest chain id.
        left_out: The reason for each excluded chain, by id.
        notes: Warnings for the user.
    """

    split: dict[str, str] = field(default_factory=dict)
    cluster: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def assign_splits(
    chains: Sequence[Chain],
    rules: SplitRules,
    *,
    workers: int | None = None,
    cache: Path | None = None,
    progress: ProgressCallback | None = None,
) -> Assignment:
    """Assign chains to the training, validation and test splits.

    Args:
        chains: The chains. Their order does not affect the result.
        rules: The split method, and any split lists, cluster file and exclusions.
        workers: The number of search threads; all cores by default.
        cache: A directory that stores the homology search for later calls.
        progress: Called with the completed and the total number of search steps.

    Raises:
        InputError: If a file that `rules` names is invalid, two split lists share a chain, or
            the program of `rules.search` is missing.
    """
    if rules.search == "mmseqs":
        require_mmseqs()
    result = Assignment()
    chains = sorted(chains, key=lambda chain: chain.id)
    listed = _read_split_lists(chains, rules, result)
    clusters = read_clusters(rules.clusters, chains) if rules.clusters else {}
    if rules.clusters and len(clusters) < len(chains):
        result.notes.append(
            f"{rules.clusters.name} lists {len(clusters)} of {len(chains)} chains; "
            "the others were searched against all."
        )
    if rules.exclude:
        excluded = [record.sequence for record in read_fasta(rules.exclude)]
        queries = [chain.sequence for chain in chains]
        for index, _ in related_pairs(queries, excluded, workers=workers, progress=progress):
            result.left_out[chains[index].id] = f"related to a sequence of {rules.exclude.name}"
        chains = [chain for chain in chains if chain.id not in result.left_out]
    sequences = {chain.id: chain.sequence for chain in chains}
    families = find_families(
        sequences, clusters, search=rules.search, workers=workers, cache=cache, progress=progress
    )
    if rules.one_per_cluster:
        chains = _select_representatives(chains, families, listed, result)

    links = [(chain.id, f"family {families[chain.id]}") for chain in chains]
    links += [(chain.id, f"entry {chain.entry}") for chain in chains]
    groups = find_components((chain.id for chain in chains), links)
    if rules.split == "chain_hash":
        result.split = {chain.id: _assign_by_hash(chain.id, rules.split_seed) for chain in chains}
    else:
        result.split = _assign_by_group(groups, listed, rules, result)
    result.cluster = {chain: families[chain] for chain in result.split}
    result.notes += _list_warnings(result.split, groups, rules)
    return result


def read_clusters(path: Path, chains: Sequence[Chain]) -> dict[str, str]:
    """Map each listed chain's id to its cluster, which is named after its smallest chain id.

    All names on a line belong to one cluster. This covers RCSB's format, with one cluster per line,
    and MMseqs2's, with a representative and a member per line.
    """
    lines = read_text(path).split("\n")
    rows = [list(map(normalize_id, row)) for line in lines if (row := split_fields(line))]
    # A plain list of names would make each chain its own family and disable the search.
    if all(len(row) == 1 for row in rows) or rows[0][0].startswith(">"):
        raise InputError(
            f"{path}: not a cluster file; give RCSB's, with a cluster on each line, "
            "or the _cluster.tsv of MMseqs2"
        )
    # An extra column, such as a score, would merge all lines that share its value.
    counts = Counter(name for row in rows if len(row) > 2 for name in set(row))
    if shared := [name for name, count in counts.items() if count > 1 and not parse_pdb_id(name)]:
        raise InputError(
            f"{path}: {shared[0]!r} is on several lines, and would merge them; give a cluster on "
            "each line, or just two columns, a representative and a member"
        )
    members = {name for row in rows for name in row}
    # `1ABC_1` is an entity, unless the file also has names such as `1ABC_A`: then it is chain 1.
    suffixes = {pdb.chain for pdb in map(parse_pdb_id, members) if pdb and pdb.chain}
    by_entity = bool(suffixes) and all(map(str.isdigit, suffixes))
    listed = []
    for chain in chains:
        names = chain.get_names()
        if by_entity and parse_pdb_id(chain.entry):
            names = {normalize_id(f"{chain.entry}_{chain.entity}")} if chain.entity else set()
        listed += [(chain.id, f"member {name}") for name in names & members]
    links = ((f"member {row[0]}", f"member {name}") for row in rows for name in row[1:])
    return find_components({chain for chain, _ in listed}, itertools.chain(listed, links))


def _read_split_lists(
    chains: Sequence[Chain], rules: SplitRules, result: Assignment
) -> dict[str, str]:
    """Return the split of each chain that a split list names, directly or by its entry."""
    ids_by_name = defaultdict(list)
    for chain in chains:
        for name in {*chain.get_names(), normalize_id(chain.entry)}:
            ids_by_name[name].append(chain.id)
    listed: dict[str, str] = {}
    for split, path in rules.get_split_lists().items():
        names = read_names(path)
        unmatched = [name for _, name in names if not ids_by_name[normalize_id(name)]]
        if chains and len(unmatched) == len(names):
            raise InputError(f"{path}: matches no chain; use ids such as {chains[0].id}")
        if unmatched:
            result.notes.append(
                f"{path.name}: {len(unmatched)} of its names match no chain, "
                f"such as {unmatched[0]}."
            )
        for line, name in names:
            for chain_id in ids_by_name[normalize_id(name)]:
                if listed.setdefault(chain_id, split) != split:
                    raise InputError(
                        f"{path}: line {line}: {chain_id} is also in the {listed[chain_id]} list; "
                        "remove it from one"
                    )
    return listed


def _select_representatives(
    chains: Sequence[Chain], families: dict[str, str], listed: dict[str, str], result: Assignment
) -> list[Chain]:
    def get_rank(chain: Chain) -> tuple[bool, float, int]:
        resolution = chain.resolution if chain.resolution and chain.resolution > 0 else math.inf
        return chain.id not in listed, resolution, -len(chain.sequence)

    best: dict[str, Chain] = {}
    for chain in sorted(chains, key=get_rank):
        if best.setdefault(families[chain.id], chain) is not chain:
            result.left_out[chain.id] = "another chain represents its cluster"
    return [chain for chain in chains if chain.id not in result.left_out]


def _assign_by_hash(chain_id: str, seed: int) -> str:
    bucket = int(hash_to_unit_interval(chain_id, seed) / HELD_OUT_FRACTION)
    return {0: "test", 1: "valid"}.get(bucket, "train")


def _assign_by_group(
    groups: dict[str, str], listed: dict[str, str], rules: SplitRules, result: Assignment
) -> dict[str, str]:
    """Assign listed chains as listed, and groups without listed chains to the other splits."""
    unlisted_splits = [split for split in SPLITS if split not in rules.get_split_lists()]
    listed_groups = {group for chain, group in groups.items() if chain in listed}
    unlisted_groups = {}
    for chain, group in groups.items():
        if chain in listed:
            continue
        if not unlisted_splits:
            result.left_out[chain] = "in none of the split lists"
        elif group in listed_groups:
            result.left_out[chain] = "in no split list, but related to a chain that is"
        else:
            unlisted_groups[chain] = group
    splits = dict(listed)
    if unlisted_groups:
        splits |= assign_groups_to_splits(unlisted_groups, rules.split_seed, unlisted_splits)
    return {chain: splits[chain] for chain in groups if chain in splits}


def _list_warnings(splits: dict[str, str], groups: dict[str, str], rules: SplitRules) -> list[str]:
    notes = []
    if empty := [split for split in SPLITS if split not in splits.values()]:
        count = len(set(groups.values()))
        if rules.get_split_lists():
            cause = "The split lists leave too few families"
        elif count < len(SPLITS) or rules.split == "families":
            noun = "group" if count == 1 else "groups"
            cause = f"Too few families for three splits: the chains form {count} unrelated {noun}"
        else:
            cause = "The hash of the chain ids left a split empty"
        notes.append(
            f"{cause}, so there is no {' or '.join(empty)} chain. The dataset can be exported "
            "and evaluated on, but a sweep needs more chains."
        )
    training_groups = {groups[chain] for chain, split in splits.items() if split == "train"}
    held_out = [chain for chain, split in splits.items() if split != "train"]
    if leak_count := sum(groups[chain] in training_groups for chain in held_out):
        notes.append(
            f"These splits leak: {leak_count} validation and test chains share a family or an "
            "entry with training chains. The report rescores without the related ones."
        )
    return notes
