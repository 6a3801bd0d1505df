# What Hydra's launchers are given. Each job's own command makes its folder and its config.
defaults:
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
  - _self_

job: 0
hydra:
  output_subdir: null
  sweep:
    subdir: logs
  job:
    chdir: false
