kind: cnn
hidden: null # widths after the convolutions, such as [256,256]
