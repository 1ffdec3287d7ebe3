"""Step 7: stored verdicts become figures, and analyses add theirs."""
