trainer: LSTDQ
