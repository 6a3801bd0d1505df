trainer: PSPI
pessimism: relative
beta: {default: 0.5, neural_continuous: 20}
eta: {default: 0.15, discrete: 0.5, neural_continuous: 0.08}
rounds: {default: 30, tabular: 200}
start: {default: logged, neural_continuous: best}
output: greedy
distil: true
regularisation: 0
correction: {default: 0.95, discrete: 0.8}
lr: {default: 0.0005, discrete: 0.001}
actor_lr: null
target_rate: 0.05
steps: {default: 15000, neural_continuous: 24000}
batch_size: 256
hidden: [128, 128]
