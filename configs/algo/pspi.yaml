trainer: PSPI
backups: auto
pessimism: relative
beta: {default: 0.5, neural_continuous: 20, model_backups: 20}
disagreement_budget: 1.8
eta: {default: 0.15, discrete: 0.5, neural_continuous: 0.08, model_backups: 3}
rounds: {default: 30, tabular: 200}
start: {default: logged, neural_continuous: best}
output: greedy
distil: true
regularisation: 0
correction: {default: 0.95, discrete: 0.8}
lr: {default: 0.0005, discrete: 0.001, model_backups: 0.003}
actor_lr: {default: null, model_backups: 0.001}
target_rate: 0.05
steps: {default: 15000, neural_continuous: 24000, model_backups: 72000}
batch_size: 256
hidden: [128, 128]
