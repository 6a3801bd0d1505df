checkpoint: null # a run folder, a checkpoint or a saved policy
out: null # a name that ends in .onnx or .pt2; by default policy.onnx in the run
