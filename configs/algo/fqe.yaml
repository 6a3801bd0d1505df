trainer: FQE
