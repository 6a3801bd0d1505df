trainer: ATAC
