trainer: MIS
