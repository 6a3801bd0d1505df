# null keeps the method's own default.
steps: null # the number of updates
seed: null
gamma: null # the discount
compile: null # auto, true or false
precision: null # auto, fp32 or bf16
