trainer: MWL
horizons: 10
discriminator: neural
lr: 0.001
steps: null
usual_steps: 6000
batch_size: 256
hidden: [128, 128]
