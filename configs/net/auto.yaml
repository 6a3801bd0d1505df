kind: auto
hidden: null # widths, such as [256,256], in place of the method's
