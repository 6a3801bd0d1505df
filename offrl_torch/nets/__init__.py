"""Function classes: tables and batched ensembles, and the critics and policies made of them."""
