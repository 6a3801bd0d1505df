trainer: MinimaxInterval
