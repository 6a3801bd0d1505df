horizon: null # count only the first steps of an episode
level: null # the chance that an interval holds the value; 0.95
estimator: {} # the method's own settings, such as estimator.lr=0.0003 or estimator.interval=bernstein
