"""Step 6: each finished unit is kept under a key that covers all it depends on."""
