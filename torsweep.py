"""Measure the information in protein sequences about backbone angles, and predict the angles.

    import torsweep

    status = torsweep.run_sweep({"name": "radii", "grid": {"radius": [0, 4, 8]}})
    torsweep.report(status.folder)
    angles = torsweep.predict({"trp-cage": "NLYIQWLKDGGPSSGRPPPS"}).to_pandas()

This module is the public API. Each name is imported on first use, so that importing the module is
fast and a plug-in loads only what it needs. To export a name, add `NAME as NAME` below.
"""

import ast as _ast
import sys as _sys
import typing as _typing
from importlib import import_module as _import_module
from pathlib import Path as _Path

if _typing.TYPE_CHECKING:
    from analysis.claims.verdicts import replicate as replicate
    from analysis.estimators.bootstrap import Bootstrap as Bootstrap
    from analysis.estimators.estimate import Estimate as Estimate
    from analysis.estimators.information import mutual_information as mutual_information
    from analysis.estimators.plateau import estimate_plateau as estimate_plateau
    from analysis.estimators.power import analyze_power as analyze_power
    from analysis.estimators.sums import ChainSums as ChainSums
    from analysis.estimators.sums import select as select
    from analysis.evaluation.scores import Evaluation as Evaluation
    from analysis.evaluation.summary import chapter as chapter
    from analysis.evaluation.summary import residue_table as residue_table
    from analysis.experiments.amino_acids import (
        estimate_amino_acid_bits as estimate_amino_acid_bits,
    )
    from analysis.experiments.baselines import accuracies as accuracies
    from analysis.experiments.baselines import smoothing_floor as smoothing_floor
    from analysis.experiments.classes import decompose as decompose
    from analysis.experiments.culls import culls as culls
    from analysis.experiments.errors import mean_error as mean_error
    from analysis.experiments.errors import most_accurate as most_accurate
    from analysis.experiments.joint import joint_accounts as joint_accounts
    from analysis.experiments.models import reach_contests as reach_contests
    from analysis.experiments.planning import plan_comparison as plan_comparison
    from analysis.experiments.plateau import find_reach_curves as find_reach_curves
    from analysis.experiments.radius import peak_of as peak_of
    from analysis.experiments.radius import saturations as saturations
    from analysis.experiments.study import Study as Study
    from analysis.experiments.windows import compare_directions as compare_directions
    from analysis.experiments.windows import estimate_mask_losses as estimate_mask_losses
    from analysis.redundancy import redundancy as redundancy
    from analysis.report import SECTIONS as SECTIONS
    from analysis.report import write_report as write_report
    from analysis.trials import Results as Results
    from analysis.trials import Trial as Trial
    from chainsets.building.log import Log as Log
    from chainsets.building.pipeline import BuildResult as BuildResult
    from chainsets.building.pipeline import read_structures as read_structures
    from chainsets.building.recipe import Recipe as Recipe
    from chainsets.entries.download import fetch_entries as fetch_entries
    from chainsets.entries.lists import read_chain_list as read_chain_list
    from chainsets.errors import InputError as InputError
    from chainsets.fasta import read_fasta as read_fasta
    from chainsets.outputs.export import export as export
    from chainsets.outputs.summary import DatasetSummary as DatasetSummary
    from chainsets.outputs.summary import summarize as summarize
    from chainsets.profiles.matching import find_profiles as find_profiles
    from chainsets.residues import AMINO_ACIDS as AMINO_ACIDS
    from chainsets.residues import residue_types as residue_types
    from chainsets.scores import SCORES as SCORES
    from chainsets.similarity.search import related_pairs as related_pairs
    from chainsets.splits.assign import Chain as Chain
    from chainsets.splits.assign import assign_splits as assign_splits
    from chainsets.splits.leakage import find_close_relatives as find_close_relatives
    from chainsets.splits.rules import SplitRules as SplitRules
    from chainsets.table import Info as Info
    from chainsets.table import dataset_info as dataset_info
    from chainsets.table import read_dataset as read_dataset
    from chainsets.table import write_dataset as write_dataset
    from chainsets.trial_result import TrialResult as TrialResult
    from orchestrator.build import build as build
    from orchestrator.cull import cull as cull
    from orchestrator.evaluate import evaluate as evaluate
    from orchestrator.predict import predict as predict
    from orchestrator.prediction.models import load_predictor as load_predictor
    from orchestrator.prediction.packing import pack_model as pack_model
    from orchestrator.report import Report as Report
    from orchestrator.report import load_results as load_results
    from orchestrator.report import report as report
    from orchestrator.run import run_sweep as run_sweep
    from orchestrator.run import stop_sweep as stop_sweep
    from orchestrator.status import Status as Status
    from orchestrator.status import status as status
    from trainables.batches import Batch as Batch
    from trainables.embeddings.columns import Embeddings as Embeddings
    from trainables.group import TrialGroup as TrialGroup
    from trainables.inference.predictor import Predictor as Predictor
    from trainables.inputs import Input as Input
    from trainables.settings import Settings as Settings
    from trainables.settings import added as added
    from trainables.settings import parse_settings as parse_settings
    from trainables.trainer import Trainer as Trainer
else:
    _MODULES = {
        alias.name: node.module
        for node in _ast.walk(_ast.parse(_Path(__file__).read_bytes()))
        if isinstance(node, _ast.ImportFrom)
        for alias in node.names
        if alias.asname == alias.name
    }
    __all__ = sorted(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'torsweep' has no attribute {name!r}")
        if "analysis" not in _sys.modules:
            # A user's analysis.py, beside the script or notebook, would shadow this package.
            _sys.path.insert(0, str(_Path(__file__).parent))
            try:
                _import_module("analysis")
            finally:
                del _sys.path[0]
        return getattr(_import_module(_MODULES[name]), name)

    def __dir__():
        return __all__
