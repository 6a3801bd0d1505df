id: pendulum-mixed
