trainer: ReBRAC
target_noise: 0.2
noise_clip: 0.5
actor_every: 2
actor_penalty: 0.05
critic_penalty: 0.01
lr: 0.001
target_rate: 0.005
steps: 100000
batch_size: 1024
hidden: [256, 256, 256]
