"""The one training loop: sampling, devices, compilation, checkpoints and curves."""

from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.loading import load_policy, open_policy
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.problem import Objective, TrainingProblem
from offrl_torch.engine.run import Hooks, Run
from offrl_torch.engine.run_folder import RunFolder
from offrl_torch.engine.settings import (
    CODE,
    Checked,
    CorrectionSettings,
    CriticSettings,
    LearnerSettings,
    Settings,
    Share,
)
