# What Hydra's launchers are given. Each job's own command makes its folder and its config.
job: 0
