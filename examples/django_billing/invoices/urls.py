from django.db import transaction
from django.http import JsonResponse
from django.urls import path
from pydantic import SecretStr

from invoices.jobs import send_invoice, take_payment, update_balance
from invoices.models import Balance, Invoice


@transaction.atomic
def add_invoice(request):
    invoice = Invoice.objects.create(email=request.POST["email"], cents=request.POST["cents"])
    send_invoice.with_options(metadata={"address": request.META["REMOTE_ADDR"]}).enqueue(invoice.id)
    update_balance.enqueue()
    return JsonResponse({"id": invoice.id}, status=201)


def pay(request, invoice_id):
    job = take_payment.enqueue(
        invoice_id, int(request.POST["cents"]), SecretStr(request.POST["card"])
    )
    return JsonResponse({"job": job.id}, status=202)


async def balance(request):
    if request.method == "POST":
        await update_balance.dispatch()
    found = await Balance.objects.afirst()
    return JsonResponse({"open_cents": found and found.open_cents})


urlpatterns = [
    path("invoices", add_invoice),
    path("invoices/<int:invoice_id>/payments", pay),
    path("balance", balance),
]
