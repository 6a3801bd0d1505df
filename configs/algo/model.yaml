trainer: ModelBased
