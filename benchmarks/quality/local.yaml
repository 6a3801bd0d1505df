tasks:
  - local/halfcheetah/random-v0
  - local/halfcheetah/medium-v0
  - local/halfcheetah/mixed-v0
  - local/hopper/random-v0
  - local/hopper/medium-v0
  - local/hopper/mixed-v0
  - local/walker2d/mixed-v0
  - local/pointmaze/medium-v0 # the mazes need gymnasium-robotics
  - local/pointmaze/large-v0
  - gusty-pendulum
  - cliff
  - cartpole-mixed
  - acrobot
  - mountain-car
held_out: [walker2d, pointmaze/large, mountain-car] # tasks with these in their names were kept out of all tuning
contestants: [pspi, pevi, bilevel, model, d3rlpy/td3bc, d3rlpy/iql, d3rlpy/cql]
seeds: 3
peer_seeds: 1
seconds: 240 # a run's limit. Our learners stop sooner if they have made their own number of updates
peer_seconds: ${seconds}
steps: null # a run's number of updates, in place of each learner's own
cores: 2 # of a run
jobs: 1 # runs at a time
episodes: 20 # behind a final score
run: true
results: benchmarks/results/quality # the folder of our runs
figure: benchmarks/results/quality.png
