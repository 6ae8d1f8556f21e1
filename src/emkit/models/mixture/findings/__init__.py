"""What is read off a fitted mixture: its clusters, its stray rows and its cut-offs."""
