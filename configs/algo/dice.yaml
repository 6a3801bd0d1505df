trainer: DICE
horizons: 10
form: dual
weight_cap: 100
lr: 0.001
steps: null
usual_steps: 6000
batch_size: 256
hidden: [128, 128]
