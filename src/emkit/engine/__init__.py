"""The one EM loop, with its acceleration, its stopping rule and the search over starts."""
