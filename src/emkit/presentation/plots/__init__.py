"""Pictures of fitted results, drawn with Matplotlib."""
