"""A page that steps through EM. It only draws: every number on it comes from the engine."""
