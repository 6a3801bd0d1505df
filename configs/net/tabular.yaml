kind: tabular
