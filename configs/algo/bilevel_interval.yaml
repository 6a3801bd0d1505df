trainer: BiLevelInterval
form: fenchel
correction: 0.8
level: 0.95
detection: quadratic
order: 1.5
penalty: 1
lr: 0.001
steps: 6000
batch_size: 256
hidden: [128, 128]
