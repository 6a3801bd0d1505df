name: cuda
