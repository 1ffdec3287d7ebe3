"""Turns a table of a library's attack classes into components. Use `harness_libraries.api`."""
