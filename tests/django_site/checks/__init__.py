"""Run by Django's own test runner, not by pytest."""
