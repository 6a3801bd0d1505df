trainer: ModelEstimator
horizons: 10
members: 4
model_every: 1
lr: 0.001
model_lr: 0.003
steps: null
usual_steps: 6000
batch_size: 256
hidden: [128, 128]
