trainer: ModelBased
objective: absolute
caution: 2
disagreement_budget: 1.8
members: 4
level: 0.95
regularisation: 0
lr: 0.003
actor_lr: 0.001
model_lr: 0.012
steps: {default: 72000, discrete: 24000}
batch_size: 256
hidden: [128, 128]
