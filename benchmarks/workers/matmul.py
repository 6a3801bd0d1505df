"""The machine's limit: the product of one hidden layer, again and again, by the library that OPTION names."""

import race
from products import product

_, _, option = race.arguments()
work, operations = product(option, race.BATCH, race.HIDDEN)
race.serve(work, 1, operations)
