kind: cnn
hidden: null # widths after the convolutions, such as [256,256], in place of the method's
