from django.contrib.auth.models import User
from django.db import IntegrityError, transaction
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_POST

from accounts.jobs import send_welcome


@require_POST
def sign_up(request: HttpRequest) -> HttpResponse:
    if not (address := request.POST.get("email")):
        return HttpResponse("Give an email address.\n", status=400)
    try:
        with transaction.atomic():
            send_welcome.dispatch(address)  # no worker sees it before the account is there
            User.objects.create_user(address, email=address)
    except IntegrityError:  # the job was rolled back too, so no second mail goes out
        return HttpResponse("That address already has an account.\n", status=409)
    return HttpResponse("Welcome!\n", status=201)
