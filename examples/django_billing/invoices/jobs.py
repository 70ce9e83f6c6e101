from datetime import timedelta

from django.core.mail import send_mail
from django.db import connection
from django.db.models import F, Sum
from django.utils.formats import number_format
from pydantic import SecretStr

import queuety
from invoices.models import Balance, Invoice


def tenant():
    return connection.schema_name


@queuety.task(
    fair_key=tenant,  # one customer's large mailing does not hold up the others
    concurrency_group=tenant,
    concurrency_limit=2,
    expires=timedelta(days=1),
    aliases=["invoices.tasks.mail_invoice"],
)
def send_invoice(invoice_id: int) -> None:
    invoice = Invoice.objects.get(id=invoice_id)
    amount = number_format(invoice.cents / 100, 2)  # in the language of the request
    headline = f"Invoice {invoice.id} from {tenant()}: {amount}"
    send_mail(headline, "Please pay within 30 days.", None, [invoice.email])


@queuety.task(
    sequence=lambda invoice_id: (tenant(), invoice_id),
    sequence_on_failure="continue",
    retry_on=ConnectionError,
)
def take_payment(invoice_id: int, cents: int, card: SecretStr) -> None:
    charge(card.get_secret_value(), cents)
    Invoice.objects.filter(id=invoice_id).update(paid_cents=F("paid_cents") + cents)
    update_balance.enqueue()


# Each tenant's is debounced by itself, since the tenant is carried.
@queuety.task(debounce=1, debounce_max_wait=60, fair_key=tenant)
async def update_balance() -> None:
    sums = await Invoice.objects.aaggregate(open=Sum(F("cents") - F("paid_cents"), default=0))
    await Balance.objects.aupdate_or_create(id=1, defaults={"open_cents": sums["open"]})


def charge(card: str, cents: int) -> None:
    """In place of a payment provider."""
    if not card.startswith("tok_"):
        raise ValueError(f"the card {card} was declined")
