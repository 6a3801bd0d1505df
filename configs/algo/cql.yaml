trainer: CQL
alpha: {default: 5, discrete: 1}
samples: 10
lr: 0.0003
actor_lr: 0.0001
target_rate: 0.005
steps: 100000
batch_size: 256
hidden: [256, 256, 256]
