"""Views of a model that get around whatever hides its scores or its gradient."""
