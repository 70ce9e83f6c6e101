from django.contrib.auth.models import User

import queuety


@queuety.task
def send_welcome(username: str) -> None:
    user = User.objects.get(username=username)
    user.email_user("Welcome", "Your account is ready.", "shop@example.com")
