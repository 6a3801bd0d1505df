kind: linear
