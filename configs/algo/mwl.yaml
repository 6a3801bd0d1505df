trainer: MWL
