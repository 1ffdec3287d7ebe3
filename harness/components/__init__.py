"""What plugins offer: the hooks, the registry, and typed options."""
