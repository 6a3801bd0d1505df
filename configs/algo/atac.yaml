trainer: ATAC
beta: 0.5
eta: {default: 0.15, discrete: 0.5}
eta_decay: {default: false, tabular: true}
rounds: {default: 30, tabular: 200}
start: logged
output: {default: greedy, tabular: last}
distil: true
regularisation: 0
correction: 0.5
lr: {default: 0.0005, discrete: 0.001}
actor_lr: null
target_rate: 0.05
steps: 15000
batch_size: 256
hidden: [128, 128]
