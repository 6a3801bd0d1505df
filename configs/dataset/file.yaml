path: null # a CSV, TSV, Parquet or D4RL HDF5 file, or a Minari dataset's folder
# The rest is for tables.
ends: null # terminated or truncated: how an episode without a flag ended
categories: null # columns of numbers that are labels, such as [ward,dose]
decimal: null # . or ',' where the numbers leave it open
columns: # the names of yours, where they are not the role's own
  episode: null
  step: null
  timestamp: null
  action: null # one column, or a list
  reward: null
  terminated: null
  truncated: null
  propensity: null
  group: null
  observations: null # a list; by default every column without a role that is not an id
