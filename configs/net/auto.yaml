kind: auto
hidden: null # widths, such as [256,256]
