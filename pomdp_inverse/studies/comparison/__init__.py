"""`compare`. This file imports nothing, so that the workers that value its draws need not load Pyomo."""
