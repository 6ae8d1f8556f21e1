"""What a cell is, answered once for every container, file and stream: a number, a level, or missing."""
