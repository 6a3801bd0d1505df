trainer: ModelBased
objective: absolute
caution: 2
members: 4
level: 0.95
regularisation: {default: 1, discrete: 0}
lr: 0.001
actor_lr: 0.001
model_lr: 0.003
target_rate: 0.1
steps: 15000
batch_size: 128
hidden: [128, 128]
