trainer: LSTDQ
horizons: 10
lr: 0.001
steps: null
usual_steps: 6000
batch_size: 256
hidden: [128, 128]
