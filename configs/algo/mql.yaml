trainer: MQL
