trainer: VersionSpace
