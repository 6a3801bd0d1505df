id: cartpole-medium
