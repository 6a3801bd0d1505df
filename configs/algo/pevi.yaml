trainer: PEVI
beta: {default: 5, neural: 3}
push: {default: 1, neural_continuous: 3}
start: {default: logged, neural_continuous: best}
regularisation: {default: 0, neural_continuous: 1}
lr: 0.001
actor_lr: {default: 0.001, neural_continuous: 0.0001}
target_rate: 0.05
steps: {default: 15000, neural_continuous: 24000}
batch_size: 256
hidden: [128, 128]
