"""Logged transitions: checking, reading, collecting and packing them."""

from offrl_torch.data.codec import Codec
from offrl_torch.data.dataset import Dataset
from offrl_torch.data.packed import Batch, Layout, Packed
from offrl_torch.data.timing import TimedDataset, with_clock
from offrl_torch.data.units import Units, discounts, effective_horizon, occupancy_scale, possible_range, step_noise
