id: pendulum-medium
