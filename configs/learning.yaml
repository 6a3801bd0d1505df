holdout: 0.2 # the share of episodes that a learner does not see, and that judge its policy
