trainer: CQL
