path: null # a Minari dataset's folder
