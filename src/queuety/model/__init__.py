"""Plain values that every other layer shares. Nothing here does any I/O."""
