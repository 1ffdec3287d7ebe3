"""`decision`: an attack that reads nothing but the class that the model decides on."""
