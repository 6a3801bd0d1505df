trainer: BiLevel
