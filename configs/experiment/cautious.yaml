# @package _global_
# An example for +experiment=cautious: PSPI with more pessimism, on a gridworld.
defaults:
  - override /algo: pspi
  - override /dataset: gridworld

gamma: 0.95
algo:
  beta: 2.5
