trainer: BRMEstimator
form: fenchel
correction: 0.8
lr: 0.001
steps: 6000
batch_size: 256
hidden: [128, 128]
