env: null # a registered Gymnasium id
id: null # the new dataset's Minari id, such as mine/cartpole-v0
policy: null # a run folder or a saved policy; without one, actions are uniform
# null keeps the default of offrl_torch.collect.
steps: null # whole episodes are logged until there are this many steps
noise: null # the probability of a uniform action, or a standard deviation in half ranges
seed: null
