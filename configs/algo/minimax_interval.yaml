trainer: MinimaxInterval
weight_bound: 10
form: fenchel
correction: 0.8
level: 0.95
lr: 0.001
steps: 6000
batch_size: 256
hidden: [128, 128]
