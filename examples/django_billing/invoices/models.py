from django.db import models


class Invoice(models.Model):
    email = models.EmailField()
    cents = models.IntegerField()
    paid_cents = models.IntegerField(default=0)


class Balance(models.Model):
    open_cents = models.IntegerField()
