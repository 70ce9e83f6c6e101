"""A sign-up whose welcome mail commits or rolls back with the account. From this folder:

pip install django aiosmtpd
python -m aiosmtpd -n &                          # prints the mail that it gets
python manage.py migrate
python manage.py queuety work &
python manage.py runserver &
curl localhost:8000/signups -d email=a@example.com
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    execute_from_command_line()
