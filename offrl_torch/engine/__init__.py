"""The one training loop: sampling, devices, compilation, checkpoints and curves."""
