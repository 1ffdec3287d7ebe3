"""What no output may hold: secrets, and the folders outside the suite's own."""
