id: gridworld
