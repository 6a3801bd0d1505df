id: null # a Minari id; it is downloaded if it is not local
