trainer: PEVI
