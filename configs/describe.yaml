defaults:
  - dataset: cartpole-mixed
  - _self_
