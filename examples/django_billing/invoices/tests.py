from django.core import mail
from django_tenants.test.cases import TenantTestCase
from django_tenants.test.client import TenantClient

import queuety


class Invoices(TenantTestCase):
    def setUp(self):
        self.client = TenantClient(self.tenant)

    def add_invoice(self):
        return self.client.post("/invoices", {"email": "a@example.com", "cents": 900}).json()["id"]

    def test_a_payment_lowers_the_balance(self):
        with queuety.testing.eager():
            invoice_id = self.add_invoice()
            self.client.post(f"/invoices/{invoice_id}/payments", {"cents": 400, "card": "tok_visa"})
        self.assertEqual(mail.outbox[0].subject, f"Invoice {invoice_id} from test: 9.00")
        self.assertEqual(self.client.get("/balance").json(), {"open_cents": 500})

    def test_a_declined_card_raises(self):
        with queuety.testing.eager(), self.assertRaisesMessage(ValueError, "declined"):
            self.client.post(f"/invoices/{self.add_invoice()}/payments", {"cents": 1, "card": "x1"})

    def test_an_invoice_is_not_sent_a_day_late(self):
        self.add_invoice()
        queuety.testing.travel(25 * 3600)
        queuety.drain()
        self.assertEqual(mail.outbox, [])
