"""The Hydra configs, shipped as offrl_torch.configs."""
