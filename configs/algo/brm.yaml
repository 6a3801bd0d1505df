trainer: BRM
