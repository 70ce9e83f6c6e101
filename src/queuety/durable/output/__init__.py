"""What a running job does to emit, to spend and to save artifacts."""
