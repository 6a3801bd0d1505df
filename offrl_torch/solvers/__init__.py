"""How each kind of objective is solved in each function class: in closed form, or by gradient steps."""
