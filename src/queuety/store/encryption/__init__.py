"""Finding out which keys the stored data needs, and encrypting it again with the first."""
