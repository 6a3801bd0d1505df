# null keeps the method's own default.
steps: null # the number of updates
seed: null
gamma: null # the discount
compile: null # auto, true or false
precision: null # auto, fp32 or bf16
episodes: 20 # rollouts, when the dataset has an environment; 0 for none
