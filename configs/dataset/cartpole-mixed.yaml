id: cartpole-mixed
