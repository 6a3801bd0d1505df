kind: mlp
hidden: null # widths, such as [256,256]
