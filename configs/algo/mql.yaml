trainer: MQL
form: fenchel
correction: 0.8
discriminator: neural
lr: 0.001
steps: 6000
batch_size: 256
hidden: [128, 128]
