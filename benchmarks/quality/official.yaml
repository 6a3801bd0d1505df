# Minari's own locomotion datasets, which are downloaded on first use, at the usual budget of a million updates.
tasks:
  - mujoco/hopper/simple-v0
  - mujoco/hopper/medium-v0
  - mujoco/halfcheetah/simple-v0
  - mujoco/halfcheetah/medium-v0
  - mujoco/walker2d/simple-v0
  - mujoco/walker2d/medium-v0
seconds: null
steps: 1000000
