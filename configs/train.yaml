# Set a method's own settings as algo.NAME=VALUE. `offrl train algo=pspi --help` lists them.
defaults:
  - fitting
  - algo: pspi
  - dataset: cartpole-mixed
  - net: auto
  - device: auto
  - _self_

out: null # the run's folder; by default a new one under runs/
resume: false # continue the run in `out`, with its own settings
policy: null # for algo=fqe: the run or file of the policy to evaluate
