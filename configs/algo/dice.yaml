trainer: DICE
