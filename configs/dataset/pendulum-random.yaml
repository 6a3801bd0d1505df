id: pendulum-random
