"""The recipe keys that control the splits."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

SearchMethod = Literal["phmmer", "mmseqs"]


class SplitRules(BaseModel):
    """Rules for assigning chains to splits. The defaults keep related chains in the same split.

    Attributes:
        split: `families` assigns whole groups of related chains. `chain_hash`, the paper's first
            rule, hashes each chain id, and so leaks related chains across splits.
        split_seed: The seed of the hash that assigns groups or chains.
        search: The search for families: `phmmer` is built in, and `mmseqs` runs MMseqs2.
        one_per_cluster: Keep only the chain with the best resolution in each cluster.
        clusters: A cluster file from RCSB or MMseqs2. It replaces the search for its chains.
        train_list: A file of the chain or entry ids that form the training split.
        valid_list: The same for the validation split.
        test_list: The same for the test split.
        exclude: A FASTA file. Chains related to any of its sequences are excluded.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    split: Literal["families", "chain_hash"] = "families"
    split_seed: int = 0
    search: SearchMethod = "phmmer"
    one_per_cluster: bool = False
    clusters: Path | None = None
    train_list: Path | None = None
    valid_list: Path | None = None
    test_list: Path | None = None
    exclude: Path | None = None

    def get_split_lists(self) -> dict[str, Path]:
        """Return the list file of each split that has one."""
        lists = {"train": self.train_list, "valid": self.valid_list, "test": self.test_list}
        return {split: path for split, path in lists.items() if path}

    @model_validator(mode="after")
    def _check_single_rule(self) -> Self:
        if self.split == "chain_hash" and self.get_split_lists():
            raise ValueError("`split: chain_hash` conflicts with a split list; remove one")
        return self
