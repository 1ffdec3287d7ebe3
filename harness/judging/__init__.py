"""What counts as success. Attacks only propose images; the judge decides."""
