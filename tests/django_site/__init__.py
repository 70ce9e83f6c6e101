"""A Django project on the test's database. What is in `checks/` runs inside it."""
