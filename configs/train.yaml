# Set a method's own settings as algo.NAME=VALUE. `offrl train algo=pspi --help` explains them, and --cfg job shows them.
# With --multirun, lists such as seed=0,1,2 make a sweep. hydra/launcher= and hydra.launcher.NAME= say where it runs.
defaults:
  - fitting
  - learning
  - algo: pspi
  - dataset: cartpole-mixed
  - net: auto
  - device: auto
  - _self_

out: null # the run's folder; by default a new one under runs/
resume: false # continue the run in `out`, with its own settings
policy: null # for an estimator, such as algo=fqe: the run or file of the policy to evaluate
reference: null # for algo=model algo.objective=relative: the run or file of the policy to beat
horizon: null # count only the first steps of an episode
episodes: 20 # rollouts, when the dataset has an environment; 0 for none
threads: null # the CPU threads of a run; by default all, or 1 for each job of a sweep
