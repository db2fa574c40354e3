"""The Go library, and the memory and handles that cross into it."""
