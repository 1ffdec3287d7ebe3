"""Inside a unit: an attack proposes images, and the judge decides."""
