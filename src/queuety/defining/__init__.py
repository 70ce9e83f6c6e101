"""The three ways to define a job, their payloads, and finding them again by name."""
