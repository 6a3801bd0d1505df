tasks:
  - local/hopper/medium-v0
  - local/hopper/mixed-v0
  - local/halfcheetah/medium-v0
  - local/halfcheetah/mixed-v0
  - local/walker2d/medium-v0
  - local/walker2d/mixed-v0
  - cartpole-mixed
  - pendulum-mixed
  - icu-sepsis
held_out: walker2d # tasks with this in their name were kept out of all tuning, and are reported apart
contestants: [pspi, pevi, bilevel, bc, d3rlpy/bc, d3rlpy/td3bc, d3rlpy/iql, d3rlpy/cql]
seeds: 3
peer_seeds: 1
seconds: 240 # a run's limit. Our learners stop sooner if they have made their own number of updates
steps: null # a run's number of updates, in place of each learner's own
cores: 2 # of a run
jobs: 1 # runs at a time
episodes: 20 # behind a final score
run: true
figure: benchmarks/results/quality.png
