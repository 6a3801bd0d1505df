trainer: TD3BC
alpha: 2.5
target_noise: 0.2
noise_clip: 0.5
actor_every: 2
lr: 0.0003
target_rate: 0.005
steps: 100000
batch_size: 256
hidden: [256, 256]
