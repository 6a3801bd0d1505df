trainer: FPI
