# The dataset and gamma are those of the checkpoints' runs, unless others are named.
defaults:
  - fitting
  - judging
  - dataset: minari
  - net: auto
  - device: auto
  - _self_

checkpoints: null # run folders, checkpoints, saved policies, ONNX files or constants: 'checkpoints=[runs/a,always:SMS]'
against: null # another such policy to compare each with; by default the logged one
method: auto # one of evaluate's, lower_bound, model_rollouts, bvft or lstd_tournament
out: null # the folder for result.json and report.html; by default a new one under runs/
