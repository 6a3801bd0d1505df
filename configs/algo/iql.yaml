trainer: IQL
expectile: 0.7
temperature: 3
weight_cap: 100
lr: 0.0003
target_rate: 0.005
steps: 100000
batch_size: 256
hidden: [256, 256]
