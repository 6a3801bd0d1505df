trainer: PEVI
backups: auto
beta: {default: 5, neural: 3, model_backups: 20}
disagreement_budget: 1.8
push: {default: 1, neural_continuous: 3}
start: {default: logged, neural_continuous: best}
regularisation: {default: 0, neural_continuous: 1, model_backups: 0}
lr: {default: 0.001, model_backups: 0.003}
actor_lr: {default: 0.001, neural_continuous: 0.0001, model_backups: 0.001}
target_rate: 0.05
steps: {default: 15000, neural_continuous: 24000, model_backups: 72000}
batch_size: 256
hidden: [128, 128]
