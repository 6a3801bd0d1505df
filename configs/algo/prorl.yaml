trainer: PRORL
