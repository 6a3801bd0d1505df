trainer: BC
lr: 0.001
steps: 10000
batch_size: 256
hidden: [256, 256]
