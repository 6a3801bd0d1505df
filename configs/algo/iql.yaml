trainer: IQL
