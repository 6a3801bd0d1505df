horizon: null # count only the first steps of an episode
level: null # the confidence level; 0.95
reward_range: null # the least and the most that one step can pay, as 'reward_range=[0,1]'; bounds what the logs lack
estimator: {} # the method's own settings, such as estimator.lr=0.0003 or estimator.interval=bernstein
