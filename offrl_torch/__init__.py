"""Offline reinforcement learning: a better policy from logs, and what it is worth."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offrl_torch.data.collection import collect as collect
    from offrl_torch.data.dataset import Dataset as Dataset
    from offrl_torch.data.loading import load_dataset as load_dataset
    from offrl_torch.data.minari_io import to_minari as to_minari
    from offrl_torch.engine.loading import load_critic as load_critic
    from offrl_torch.engine.loading import load_policy as load_policy
    from offrl_torch.evaluation.description import describe as describe
    from offrl_torch.evaluation.doubly_robust import doubly_robust as doubly_robust
    from offrl_torch.evaluation.estimate import Estimate as Estimate
    from offrl_torch.evaluation.estimate import evaluate as evaluate
    from offrl_torch.evaluation.ranking import Ranking as Ranking
    from offrl_torch.evaluation.ranking import rank as rank
    from offrl_torch.evaluation.rollouts import rollout as rollout
    from offrl_torch.evaluation.tuning import Tuning as Tuning
    from offrl_torch.evaluation.tuning import tune as tune
    from offrl_torch.nets.policy import Policy as Policy
    from offrl_torch.report.export import export as export
    from offrl_torch.report.page import write_report as write_report
    from offrl_torch.trainers.atac import ATAC as ATAC
    from offrl_torch.trainers.bc import BC as BC
    from offrl_torch.trainers.bilevel import BiLevel as BiLevel
    from offrl_torch.trainers.brm import BRM as BRM
    from offrl_torch.trainers.brm import BRMEstimator as BRMEstimator
    from offrl_torch.trainers.cql import CQL as CQL
    from offrl_torch.trainers.dice import DICE as DICE
    from offrl_torch.trainers.fpi import FPI as FPI
    from offrl_torch.trainers.fqe import FQE as FQE
    from offrl_torch.trainers.fqi import FQI as FQI
    from offrl_torch.trainers.intervals import BiLevelInterval as BiLevelInterval
    from offrl_torch.trainers.intervals import MinimaxInterval as MinimaxInterval
    from offrl_torch.trainers.intervals import VersionSpace as VersionSpace
    from offrl_torch.trainers.iql import IQL as IQL
    from offrl_torch.trainers.lstdq import LSTDQ as LSTDQ
    from offrl_torch.trainers.mis import MIS as MIS
    from offrl_torch.trainers.model import ModelBased as ModelBased
    from offrl_torch.trainers.model_estimator import ModelEstimator as ModelEstimator
    from offrl_torch.trainers.mql import MQL as MQL
    from offrl_torch.trainers.mwl import MWL as MWL
    from offrl_torch.trainers.pevi import PEVI as PEVI
    from offrl_torch.trainers.prorl import PRORL as PRORL
    from offrl_torch.trainers.pspi import PSPI as PSPI
    from offrl_torch.trainers.rebrac import ReBRAC as ReBRAC
    from offrl_torch.trainers.td3bc import TD3BC as TD3BC

# Names are imported on first use, so that `offrl --help` does not wait for PyTorch.
_HOMES = {
    "Dataset": "data.dataset",
    "load_dataset": "data.loading",
    "collect": "data.collection",
    "Policy": "nets.policy",
    "load_policy": "engine.loading",
    "load_critic": "engine.loading",
    "Estimate": "evaluation.estimate",
    "evaluate": "evaluation.estimate",
    "doubly_robust": "evaluation.doubly_robust",
    "Ranking": "evaluation.ranking",
    "rank": "evaluation.ranking",
    "Tuning": "evaluation.tuning",
    "tune": "evaluation.tuning",
    "write_report": "report.page",
    "describe": "evaluation.description",
    "to_minari": "data.minari_io",
    "export": "report.export",
    "rollout": "evaluation.rollouts",
    "ATAC": "trainers.atac",
    "BC": "trainers.bc",
    "BiLevel": "trainers.bilevel",
    "BiLevelInterval": "trainers.intervals",
    "BRM": "trainers.brm",
    "BRMEstimator": "trainers.brm",
    "CQL": "trainers.cql",
    "DICE": "trainers.dice",
    "FPI": "trainers.fpi",
    "FQE": "trainers.fqe",
    "FQI": "trainers.fqi",
    "IQL": "trainers.iql",
    "LSTDQ": "trainers.lstdq",
    "MinimaxInterval": "trainers.intervals",
    "MIS": "trainers.mis",
    "ModelBased": "trainers.model",
    "ModelEstimator": "trainers.model_estimator",
    "MQL": "trainers.mql",
    "MWL": "trainers.mwl",
    "PEVI": "trainers.pevi",
    "PRORL": "trainers.prorl",
    "PSPI": "trainers.pspi",
    "ReBRAC": "trainers.rebrac",
    "TD3BC": "trainers.td3bc",
    "VersionSpace": "trainers.intervals",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
