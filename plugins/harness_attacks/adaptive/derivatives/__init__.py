"""One small rule for each captured operator whose own derivative would not guide a search.

Every value becomes a float, so that a gradient can pass through integers and truth values. A rule
keeps the operator's value. Whatever acts as a ReLU is written with one, so that it can be blurred.
"""
