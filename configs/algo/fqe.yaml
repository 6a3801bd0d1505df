trainer: FQE
horizons: 10
initial: 0
lr: 0.001
steps: null
usual_steps: 10000
batch_size: 256
hidden: [128, 128]
