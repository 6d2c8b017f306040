"""SBML levels 2 and 3, translated to a model's sections."""
