trainer: FQI
