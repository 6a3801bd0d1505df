# Trains candidates, and picks one on the episodes that all held out. A rerun with the same `out` goes on.
# hydra/launcher=basic, joblib, submitit_local or submitit_slurm says where they train, and hydra.launcher.NAME= how.
defaults:
  - fitting
  - learning
  - judging
  - dataset: cartpole-mixed
  - net: auto
  - device: auto
  - _self_

candidates: null # such as 'candidates=[bc,pevi,{algo:pspi,beta:2}]'; by default a grid of methods and pessimism
out: null # the folder; by default a new one under runs/
method: null # how the candidates are ordered: one of rank's; auto
checkpoints: null # how many checkpoints of each network are judged; 1, the last
patience: null # stop a candidate after this many judged checkpoints without a new best
threads: null # of each candidate's training; 1
