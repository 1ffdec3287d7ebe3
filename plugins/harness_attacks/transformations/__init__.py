"""The search that `strongest` runs under a threat whose changes have a few parameters."""
