# The dataset and gamma are those of the checkpoint's run, unless others are named.
defaults:
  - fitting
  - judging
  - dataset: minari
  - net: auto
  - device: auto
  - _self_

checkpoint: null # a run folder, a checkpoint, a saved policy, an ONNX file, or a constant policy such as always:SMS
against: null # another such policy to compare with; by default the logged one
# auto, is, wis, pdis, wpdis, dr, wdr, fqe, brm, lstdq, mql, mwl, dice, model, version_space, minimax_interval, bilevel
method: auto
episodes: 20 # rollouts, when the dataset has an environment; 0 for none
out: null # the folder for result.json and report.html; by default a new one in the run's
