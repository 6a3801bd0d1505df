gamma: 0.99 # the discount; to evaluate a policy, its own
seed: 0
steps: null # the number of updates, in place of the method's
compile: auto # auto, true or false
precision: auto # auto, fp32 or bf16
