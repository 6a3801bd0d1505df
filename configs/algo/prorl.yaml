trainer: PRORL
alpha: 0.1
output: greedy
correction: 0.8
lr: 0.001
target_rate: 0.05
steps: 15000
batch_size: 256
hidden: [128, 128]
