trainer: BC
