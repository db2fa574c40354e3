"""Out-of-core training: its traffic, its speed and the memory that it really takes."""
