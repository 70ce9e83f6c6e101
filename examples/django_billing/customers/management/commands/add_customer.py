from django.core.management import BaseCommand

from customers.models import Customer


class Command(BaseCommand):
    help = "Add a customer, whose site is NAME.localhost."

    def add_arguments(self, parser):
        parser.add_argument("name")

    def handle(self, name, **options):
        Customer.objects.create(schema_name=name).domains.create(domain=f"{name}.localhost")
