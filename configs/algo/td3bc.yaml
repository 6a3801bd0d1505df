trainer: TD3BC
