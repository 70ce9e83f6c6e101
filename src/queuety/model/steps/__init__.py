"""Durable steps as plain values: what is saved, what a job waits for, and what it asks for."""
