"""Pictures of fitted results, drawn with Matplotlib, which is imported only here."""
