# The dataset and gamma are those of the checkpoint's run, unless others are named.
defaults:
  - fitting
  - dataset: minari
  - net: auto
  - device: auto
  - _self_

checkpoint: null # a run folder, a checkpoint or a saved policy
method: auto # auto or fqe
estimator: {} # the method's own settings, such as estimator.lr=0.0003
out: null # the folder for result.json; by default a new one in the run's
