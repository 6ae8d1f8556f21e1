"""Models for the engine. They know nothing of files or of scikit-learn."""
