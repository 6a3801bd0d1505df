id: cartpole-random
