"""The default attack: a table of stages, run on the view of the model that works best."""
