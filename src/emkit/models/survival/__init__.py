"""What mixtures of one column have for times to an event: delayed entry, distribution functions and their plot."""
