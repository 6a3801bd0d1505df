trainer: BRM
start: logged
regularisation: 0
form: fenchel
correction: 0.8
lr: 0.001
actor_lr: 0.001
target_rate: 0.05
steps: 15000
batch_size: 256
hidden: [128, 128]
