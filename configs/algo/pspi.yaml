trainer: PSPI
